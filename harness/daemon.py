"""Runs `hnstream serve` as a subprocess and observes it through HTTP, its log and its files."""

import json
import re
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from harness.polling import wait_until
from harness.server import ServerProcess

DEFAULT_ENTRY_POINT = ("-m", "hnstream")


class HttpResponse(NamedTuple):
    status: int
    body: Any
    """Decoded JSON if the content type is `application/json`, otherwise text."""


class DaemonProcess(ServerProcess):
    """A daemon with its own port and data directory.

    `options` and `entry_point` (the interpreter's arguments) may be changed between runs. `pool`
    selects the pool that the HTTP helpers address, and `headers` are sent with every request.
    """

    def __init__(self, directory, options, pool="games"):
        super().__init__(directory)
        self.options = list(map(str, options))
        self.pool = pool
        self.data_directory = self.directory / "data"
        self.entry_point = DEFAULT_ENTRY_POINT
        self.headers = {}

    @property
    def url(self):
        return f"http://{self.address}"

    def build_command(self):
        options = ["--listen", self.address, "--data-dir", str(self.data_directory), *self.options]
        return [sys.executable, *self.entry_point, "serve", *options]

    def is_ready(self):
        return self.request("/readyz").status == 200

    def request(self, path, body=None, headers=None, method=None):
        """Send a request, by default a GET or with a `body` a POST, and return any response.

        A `path` without a leading slash is relative to `/v1/pools/{pool}`. A `body` other than
        `bytes` is encoded as JSON.
        """
        path = path if path.startswith("/") else f"/v1/pools/{self.pool}/{path}".rstrip("/")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, self.headers | (headers or {}), method=method
        )
        try:
            response = urllib.request.urlopen(request, timeout=60)
        except urllib.error.HTTPError as error_response:
            response = error_response
        with response:
            text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        return HttpResponse(response.status, json.loads(text) if is_json else text)

    def get(self, path):
        """Send a GET, assert status 200, and return the response body."""
        return self._request_successfully(path, None)

    def post(self, path, body):
        """Send a POST, assert status 200, and return the response body."""
        return self._request_successfully(path, body)

    def post_messages(self, messages):
        """Submit one message, a list of messages or a raw body, and return the receipt."""
        return self.post("games", messages)

    def get_status(self):
        return self.get("")

    def get_metric(self, name, **labels):
        """Return the pool's only sample of `hnstream_{name}` that has exactly `labels`."""
        expected = (f"hnstream_{name}", {"pool": self.pool, **labels})
        [value] = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if (sample.name, sample.labels) == expected
        ]
        return value

    def get_max_stall_seconds(self):
        pattern = r"^hnstream_event_loop_max_stall_seconds (\S+)"
        return float(re.search(pattern, self.get("/metrics"), re.MULTILINE)[1])

    def wait_until_converged(self, game_count, timeout=120):
        """Block until the pool has `game_count` games, solved and published. Return its status."""

        def get_converged_status():
            self.check_running()
            http_status, status = self.request("")
            is_converged = (
                http_status == 200
                and status["games"] == game_count
                and status["converged"]
                and not status["lag"]
                and not status["troubles"]
            )
            return status if is_converged else None

        description = f"pool {self.pool} to converge with {game_count} games"
        return wait_until(get_converged_status, description, timeout)

    def wait_for_readiness_error(self, text, timeout=90):
        """Block until the body of `/readyz` contains `text`."""
        wait_until(lambda: text in self.request("/readyz").body, f"{text!r} in /readyz", timeout)

    def wait_for_fatal_error(self):
        """Assert that the daemon exits with code 1 and no traceback. Return its last log line."""
        exit_code = self.wait_for_exit()
        log = self.read_log()
        assert exit_code == 1, f"exit code {exit_code}:\n{log}"
        assert "Traceback" not in log, log
        return log.splitlines()[-1]

    def _request_successfully(self, path, body):
        response = self.request(path, body)
        assert response.status == 200, response
        return response.body


class DaemonFactory(ExitStack):
    """Creates daemons under `directory`, and kills those still running when its context exits."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def create(self, *options, name="daemon", kafka=None, topic=None, redis=None):
        """Return a daemon that has not been started, in the subdirectory `name`.

        `options` are arguments of `hnstream serve`. The daemon consumes `topic` from the server
        `kafka` and publishes to the server `redis`, if they are given.
        """
        connection_options = ["--kafka", kafka.address, "--topic", topic] if kafka else []
        connection_options += ["--redis", redis.url] if redis else []
        daemon = DaemonProcess(
            self.directory / name, [*connection_options, *options], pool=topic or "games"
        )
        self.callback(daemon.stop)
        return daemon

    def start(self, *options, **keywords):
        """Create a daemon with the arguments of `create`, and block until it is ready."""
        return self.create(*options, **keywords).start()
