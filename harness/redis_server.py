"""Redis and Redis Sentinel subprocesses."""

from harness.executables import find_executable
from harness.server import ServerProcess

SENTINEL_SERVICE = "ladder"


class RedisServer(ServerProcess):
    """Redis with automatic snapshots disabled. `options` are `redis-server` arguments."""

    def __init__(self, directory, *options):
        super().__init__(directory)
        self.options = list(options)

    @property
    def url(self):
        return f"redis://{self.address}"

    def build_command(self):
        listen_options = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [find_executable("redis-server"), *listen_options, "--save", "", *self.options]


class SentinelServer(ServerProcess):
    """Monitors the Redis server `primary` as `SENTINEL_SERVICE`, with a quorum of 1."""

    def __init__(self, directory, primary):
        super().__init__(directory)
        (self.directory / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\n"
            f"sentinel monitor {SENTINEL_SERVICE} 127.0.0.1 {primary.port} 1\n"
            f"sentinel down-after-milliseconds {SENTINEL_SERVICE} 500\n"
            f"sentinel failover-timeout {SENTINEL_SERVICE} 3000\n"
        )

    def build_command(self):
        return [find_executable("redis-server"), "sentinel.conf", "--sentinel"]
