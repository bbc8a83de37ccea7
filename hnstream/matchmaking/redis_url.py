"""Redis URLs: those that redis-py accepts, and the `+cluster` and `+sentinel` schemes."""

import re
import ssl
from types import ModuleType
from typing import Any

from redis.backoff import NoBackoff

_MULTI_HOST_URL = re.compile(
    r"(?P<scheme>rediss?)\+(?P<topology>cluster|sentinel)://(?P<user>[^/?]*@)?(?P<hosts>[^/?]+)"
    r"/?(?P<service>[^/?]*)(?P<suffix>.*)"
)


class RedisUrl:
    def __init__(self, url: str) -> None:
        self._url, self._match = url, _MULTI_HOST_URL.fullmatch(url)
        self.topology = self._match and self._match["topology"]
        """Either `cluster` or `sentinel`, or None for a single server."""

    def format_node_url(self, address: str) -> str:
        """Return the URL of the one server at `address`, with the same credentials and options."""
        assert self._match
        return "{scheme}://{user}{0}{suffix}".format(address, **self._match.groupdict(""))

    def create_client(self, library: ModuleType, **options: Any) -> Any:
        """`library` is `redis` or `redis.asyncio`. Raises ValueError."""
        if self._url.lower().startswith("rediss"):
            # Python's RFC 5280 profile checks refuse a CA from `openssl req -new -x509`, which
            # other Redis clients accept. The chain and the host name are still verified.
            options["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
        if not self._match:
            return library.Redis.from_url(self._url, **options)
        hosts, service = self._match["hosts"].split(","), self._match["service"]
        nodes = [library.connection.parse_url(self.format_node_url(host)) for host in hosts]
        default_port = 6379 if self.topology == "cluster" else 26379
        addresses = [
            (node.pop("host", "localhost"), node.pop("port", default_port)) for node in nodes
        ]
        options |= nodes[0] | {"ssl": self._match["scheme"] == "rediss"}
        options.pop("connection_class", None)
        if self.topology == "cluster":
            startup_nodes = [library.cluster.ClusterNode(*address) for address in addresses]
            return library.RedisCluster(startup_nodes=startup_nodes, **options)
        if not service:
            raise ValueError("a Sentinel URL must end in the name of its service")
        sentinel_options = {
            name: value for name, value in options.items() if name.startswith(("socket_", "ssl"))
        }
        for name in "username", "password":
            sentinel_options[name] = options.pop(f"sentinel_{name}", None)
        # On an error, try the next Sentinel and not the same one again.
        sentinel_options["retry"] = library.retry.Retry(NoBackoff(), 0)
        sentinel = library.Sentinel(addresses, sentinel_kwargs=sentinel_options)
        return sentinel.master_for(service, **options)
