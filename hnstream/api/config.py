"""Where the HTTP server listens, and which tokens it accepts."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ApiConfig:
    host: str = "127.0.0.1"
    port: int = 8400
    read_token: str | None = field(default=None, repr=False)
    write_token: str | None = field(default=None, repr=False)
