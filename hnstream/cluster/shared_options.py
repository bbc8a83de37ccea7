"""The options that a group's members share for a pool. The pool's journal records them.

A member that takes a pool over uses the recorded options, so a failover never changes a rating or
a leaderboard. Only a member with a higher `--settings-version` replaces them.
"""

import dataclasses
import logging
from typing import Any, NamedTuple

from hnstream.errors import FatalError
from hnstream.model.settings import Settings
from hnstream.rating.options import PoolOptions
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

log = logging.getLogger(__name__)


class MemberOptions(NamedTuple):
    """What one member was started with, for one pool."""

    version: int
    pool_options: PoolOptions
    connections: list[str]
    """Options such as `--redis`, whose values a member cannot adopt from the journal."""


class AgreedOptions(NamedTuple):
    pool_options: PoolOptions
    ignored_names: list[str]
    """The options for which this member was given other values."""


def agree_on_options(journal: Journal, member: MemberOptions) -> AgreedOptions:
    """Blocks. Raises FatalError if `member` lacks one of the pool's connections."""
    own_values = _to_values(member.pool_options)
    own_record = {"version": member.version, "values": own_values, "needs": member.connections}
    record = stored = journal.read_metadata(MetadataKey.GROUP_OPTIONS)
    if not stored:  # The journal is new, or comes from a single daemon or an older release.
        last_values = journal.read_metadata(MetadataKey.POOL_OPTIONS) or own_values
        values = last_values | {"mode_weight": own_values["mode_weight"]}
        record = own_record | {"version": 0, "values": values}
    if member.version > record["version"]:
        record = own_record
    if record != stored:
        journal.write_metadata(MetadataKey.GROUP_OPTIONS, record)

    values = record["values"]
    advice = f"To change that, give every member --settings-version {record['version'] + 1}"
    if missing := [option for option in record["needs"] if option not in member.connections]:
        raise FatalError(
            f"the group runs this pool with {' and '.join(missing)}, which this member lacks. "
            + advice
        )
    names = sorted(name for name in values | own_values if values.get(name) != own_values.get(name))
    flags = [f"--{name.replace('_', '-')}" for name in names]
    for name, flag in zip(names, flags, strict=True):
        shared, own = values.get(name, "unset"), own_values.get(name, "unset")
        log.warning(
            "the group's %s is %s, so this member's %s is ignored. %s", flag, shared, own, advice
        )
    return AgreedOptions(_from_values(values), flags)


def _to_values(options: PoolOptions) -> dict[str, Any]:
    return options.to_dict() | {"mode_weight": dict(options.mode_weights)}


def _from_values(values: dict[str, Any]) -> PoolOptions:
    settings = {name: values[name] for name in Settings.__struct_fields__ if name in values}
    return dataclasses.replace(
        PoolOptions.from_dict(values, settings), mode_weights=values["mode_weight"]
    )
