"""Usage: JOURNAL OUTPUT_DIRECTORY. Migrate copies of a journal, each in a process that is killed.

The process for `N.journal` gets SIGKILL before SQL statement N, or after the last one.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

from hnstream.storage.journal_file import open_journal_file

EXIT_CODE_AFTER_LAST_STATEMENT = 3


def migrate_until_statement(path, fatal_index):
    indexes, original_connect = itertools.count(), sqlite3.connect

    def count_statement(_):
        if next(indexes) == fatal_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(*arguments, **options):
        connection = original_connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # Uncommitted pages then reach the disk.
        connection.set_trace_callback(count_statement)
        return connection

    sqlite3.connect = connect
    connection = open_journal_file(path)
    count_statement(connection)
    os._exit(EXIT_CODE_AFTER_LAST_STATEMENT)


def main(source_path, output_directory):
    for index in itertools.count():
        path = Path(shutil.copy(source_path, Path(output_directory, f"{index}.journal")))
        if not (child_id := os.fork()):
            migrate_until_statement(path, index)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
        if exit_code != -signal.SIGKILL:
            sys.exit(exit_code != EXIT_CODE_AFTER_LAST_STATEMENT)


if __name__ == "__main__":
    main(*sys.argv[1:])
