"""A daemon's identity in its group."""

from dataclasses import dataclass
from pathlib import Path

from hnstream.kafka.config import BrokerConfig


@dataclass(frozen=True)
class GroupConfig:
    name: str
    broker: BrokerConfig
    advertised_url: str = ""
    """Where the group's other daemons reach this one."""

    def get_replica_directory(self, data_directory: Path) -> Path:
        """Replicas may be deleted, so they are kept apart from a single daemon's journals."""
        return data_directory / f"group-{self.name}"
