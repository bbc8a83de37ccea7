"""Parse a HOST:PORT option."""

import click


def parse_address(address: str, flag: str = "--listen") -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise click.ClickException(f"{flag} takes HOST:PORT, not {address!r}")
    return host.strip("[]") or "127.0.0.1", int(port)
