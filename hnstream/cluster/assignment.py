"""Assign pools to daemons. Kafka elects one member to do this, and sends its result to all.

Both structs travel between daemons as JSON, so their encoded field names are fixed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field, json

from hnstream.kafka.compat import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)


class GroupAssignment(Struct, frozen=True):
    generation: int = 0
    owners: dict[str, str] = {}
    """By pool name, the id of the daemon that owns it."""
    urls: dict[str, str] = {}
    """By daemon id, for every member, including those with no pool."""


class MemberSubscription(Struct):
    daemon_id: str = field(name="daemon")
    url: str
    pools: list[str]
    """The pools that it is configured to serve."""
    replicas: list[str] = field(name="copies")
    """The pools that it has on disk, and can therefore load fastest."""
    last_assignment: GroupAssignment = field(name="last_plan", default=GroupAssignment())
    failed_pools: list[str] = []
    """The pools that recently failed on it, which any other member should get."""


class _Transfer(NamedTuple):
    """A candidate move of one pool. The smallest tuple is the best."""

    load_difference: int
    is_running: bool
    lacks_replica: bool
    pool: str
    target: str


def assign_pools(members: Sequence[MemberSubscription]) -> GroupAssignment:
    """Balance the pools, with the fewest moves from the latest assignment that any member saw."""
    previous = max((member.last_assignment for member in members), key=lambda a: a.generation)
    eligible = {(pool, member.daemon_id) for member in members for pool in member.pools}
    failed = {(pool, member.daemon_id) for member in members for pool in member.failed_pools}
    servable_pools = {pool for pool, _ in eligible - failed}
    eligible -= {(pool, daemon_id) for pool, daemon_id in failed if pool in servable_pools}
    replicas = {(pool, member.daemon_id) for member in members for pool in member.replicas}
    running = eligible & previous.owners.items()
    owners = dict(running)
    loads = Counter(owners.values())
    for pool in sorted({pool for pool, _ in eligible} - owners.keys()):
        candidates = sorted(daemon_id for name, daemon_id in eligible if name == pool)
        owners[pool] = min(candidates, key=lambda id_: ((pool, id_) not in replicas, loads[id_]))
        loads[owners[pool]] += 1
    while transfers := [
        _Transfer(
            load_difference=loads[target] - loads[owners[pool]],
            is_running=(pool, owners[pool]) in running,
            lacks_replica=(pool, target) not in replicas,
            pool=pool,
            target=target,
        )
        for pool, target in eligible
        if loads[owners[pool]] > loads[target] + 1
    ]:
        best = min(transfers)
        loads.update({owners[best.pool]: -1, best.target: 1})
        owners[best.pool] = best.target
    urls = {member.daemon_id: member.url for member in members}
    return GroupAssignment(previous.generation + 1, owners, urls)


class PoolAssignor:
    """Implements aiokafka's assignor interface. It assigns no partitions, only pools."""

    name = "hnstream"

    def __init__(self, build_subscription: Callable[[GroupAssignment], MemberSubscription]) -> None:
        self._build_subscription, self._last_assignment = build_subscription, GroupAssignment()

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        subscription = json.encode(self._build_subscription(self._last_assignment))
        return ConsumerProtocolMemberMetadata(0, list(topics), subscription)

    def assign(
        self, _: object, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        decode = json.Decoder(MemberSubscription).decode
        assignment = assign_pools([decode(member.user_data) for member in members.values()])
        encoded = ConsumerProtocolMemberAssignment(0, [], json.encode(assignment))
        return dict.fromkeys(members, encoded)

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self._last_assignment = json.decode(assignment.user_data, type=GroupAssignment)


def decode_assignment(member_assignment: bytes) -> GroupAssignment:
    """Decode a member's assignment as the broker's group description has it."""
    user_data = ConsumerProtocolMemberAssignment.decode(member_assignment).user_data
    return json.decode(user_data, type=GroupAssignment)
