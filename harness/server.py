"""Base class for a server subprocess that listens on a loopback port."""

import signal
import socket
import subprocess
from pathlib import Path

from harness.polling import wait_until

EXIT_TIMEOUT_SECONDS = 60


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ServerProcess:
    """A subprocess that runs in `directory` and keeps its port across restarts.

    Subclasses implement `build_command` and may override `is_ready`. As a context manager, it
    starts the process on entry and kills it on exit.
    """

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log_path = self.directory / "output.log"
        self.port = find_free_port()
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def read_log(self):
        """Return the standard output and standard error written so far."""
        return self.log_path.read_text()

    def spawn(self):
        """Start the process without waiting for readiness."""
        with self.log_path.open("ab") as log_file:
            # A new session does not receive Ctrl-C, so clients can shut down before the server.
            self.process = subprocess.Popen(
                self.build_command(),
                stdout=log_file,
                stderr=log_file,
                cwd=self.directory,
                start_new_session=True,
            )

    def start(self):
        """Start the process, block until `is_ready` returns true, and return `self`."""

        def is_running_and_ready():
            self.check_running()
            return self.is_ready()

        self.spawn()
        wait_until(is_running_and_ready, f"{type(self).__name__} readiness")
        return self

    def stop(self, signal_number=signal.SIGKILL):
        """Send `signal_number` and return the exit code, or `None` if never started."""
        if self.process:
            self.process.send_signal(signal_number)
            return self.wait_for_exit()
        return None

    def wait_for_exit(self):
        """Block until the process exits, and return its exit code."""
        return self.process.wait(EXIT_TIMEOUT_SECONDS)

    def check_running(self):
        """Raise `RuntimeError` with the end of the log if the process has exited."""
        if (exit_code := self.process.poll()) is not None:
            log_tail = self.read_log()[-3000:]
            raise RuntimeError(f"{type(self).__name__} exited with code {exit_code}:\n{log_tail}")

    def build_command(self):
        raise NotImplementedError

    def is_ready(self):
        """Return whether the server accepts requests. May raise `OSError` while it does not."""
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True
