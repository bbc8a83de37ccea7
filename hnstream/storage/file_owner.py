"""Keep a data directory usable by its service account after root has written to it."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def transfer_root_files(directory: Path, paths: Iterable[Path]) -> None:
    """If this process is root, give those `paths` that root owns to the owner of `directory`.

    systemd changes the owner of a state directory's files only if that of the directory is wrong.
    """
    if os.geteuid() != 0 or (owner := directory.stat()).st_uid == 0:
        return
    for path in paths:
        with suppress(OSError):  # Root may lack CAP_CHOWN, as on NFS.
            status = path.lstat()
            # The directory's owner could have linked any of root's files into it.
            is_hard_link = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
            if status.st_uid == 0 and not is_hard_link:
                os.lchown(path, owner.st_uid, owner.st_gid)
