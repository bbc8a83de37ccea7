"""Runs the code blocks of docs/quickstart.md from an installed wheel, outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from harness.daemon import DaemonProcess
from tests.support.docs import read_code_blocks
from tests.support.paths import REPOSITORY_ROOT


def install_wheel(directory):
    """Build the wheel, install it in a new environment in `directory`, and return its `bin` path.

    Dependencies are imported from the current environment through a `.pth` file.
    """
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    build_command = [sys.executable, "-m", "hatchling", "build", "--target=wheel"]
    subprocess.run([*build_command, "--directory", directory], cwd=REPOSITORY_ROOT, check=True)
    pip_command = [sys.executable, "-m", "pip", "--python", directory / "bin" / "python"]
    [wheel_path] = directory.glob("*.whl")
    subprocess.run([*pip_command, "install", "--no-index", "--no-deps", wheel_path], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin"


def test_quickstart_runs_from_installed_wheel(tmp_path, redis, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # The wheel has the same sources, and compiling them again would take most of a minute.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(REPOSITORY_ROOT / "hnstream" / "__pycache__"))
    monkeypatch.setenv("PATH", str(install_wheel(tmp_path / "venv")), prepend=os.pathsep)
    daemon = DaemonProcess(tmp_path / "daemon", [])

    def read_examples(language):
        """Return the page's code blocks in `language`, with this test's addresses."""
        return [
            block.replace("127.0.0.1:6379", redis.address).replace(":8400", f":{daemon.port}")
            for block in read_code_blocks("quickstart", language)
        ]

    def run_command(*command):
        return subprocess.check_output(command, cwd=daemon.directory, text=True)

    _, serve_command, send_script = read_examples("sh")
    matchmaker_code, library_code = read_examples("python")
    package_path = run_command("python", "-c", "import hnstream; print(hnstream.__file__)")
    assert Path(package_path).is_relative_to(tmp_path)
    daemon.build_command = lambda: shlex.split(serve_command)
    with daemon:
        assert re.search(r"games +5,000", run_command("bash", "-ec", send_script))
        daemon.wait_until_converged(5_000)
        for path in "/", "/static/dashboard.js", "/docs", "/openapi.json":
            assert daemon.request(path).status == 200
        matchmaker_output = run_command("python", "-c", matchmaker_code)
        assert re.search(r"\[0, 1, .* quality (0\.9|1\.0)", matchmaker_output)
    assert float(run_command("python", "-c", library_code).split()[0]) > 1500
