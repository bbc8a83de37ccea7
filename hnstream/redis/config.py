"""How a daemon publishes to Redis."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PublisherConfig:
    url: str = field(repr=False)
    daemon_id: str
    replace_foreign_ratings: bool = False
    """Whether to overwrite ratings that were published from another journal."""
    is_group_member: bool = False
