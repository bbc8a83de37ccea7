"""The assignment of pools to the members of a group."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from hnstream.cluster.assignment import GroupAssignment, MemberSubscription, assign_pools

NO_ASSIGNMENT = GroupAssignment()


def make_member(daemon_id, pools, replicas=(), last_assignment=NO_ASSIGNMENT):
    return MemberSubscription(daemon_id, daemon_id, pools, list(replicas), last_assignment)


def assign_to_daemons(daemon_ids, pools, previous=NO_ASSIGNMENT):
    """Return the assignment for daemons that all serve `pools` and all know `previous`."""
    return assign_pools([make_member(id_, pools, last_assignment=previous) for id_ in daemon_ids])


def list_descending_loads(assignment, daemon_ids):
    pool_counts = Counter(assignment.owners.values())
    return sorted((pool_counts[daemon_id] for daemon_id in daemon_ids), reverse=True)


@given(st.integers(1, 12), st.lists(st.sets(st.sampled_from("abcde"), min_size=1), min_size=2))
def test_every_membership_change_balances_the_pools_with_minimal_transfers(pool_count, memberships):
    pools, previous = [f"pool{number}" for number in range(pool_count)], NO_ASSIGNMENT
    for daemon_ids in memberships:
        assignment = assign_to_daemons(sorted(daemon_ids), pools, previous)
        min_load, remainder = divmod(pool_count, len(daemon_ids))
        expected_loads = [min_load + (index < remainder) for index in range(len(daemon_ids))]
        assert list_descending_loads(assignment, daemon_ids) == expected_loads
        previous_loads = list_descending_loads(previous, daemon_ids)
        max_retained_count = sum(map(min, previous_loads, expected_loads, strict=True))
        assert len(assignment.owners.items() & previous.owners.items()) == max_retained_count
        previous = assignment


def test_stale_assignment_of_a_rejoining_member_is_ignored():
    first = assign_to_daemons("ab", ["one"])
    second = assign_to_daemons("b", ["one"], first)
    rejoining_member = make_member("a", ["one"], replicas=["one"], last_assignment=first)
    third = assign_pools([rejoining_member, make_member("b", ["one"], last_assignment=second)])
    assert (first.owners, third.owners) == ({"one": "a"}, {"one": "b"})


def test_pool_is_assigned_to_a_subscriber_and_preferably_one_with_a_replica():
    members = [
        make_member("a", ["one", "two"], replicas=["two"]),
        make_member("b", ["one", "two"], replicas=["one"]),
        make_member("c", ["three"]),
    ]
    assert assign_pools(members).owners == {"one": "b", "two": "a", "three": "c"}


def test_failed_pool_moves_unless_it_has_failed_on_every_member():
    previous = assign_to_daemons("ab", ["one"])
    owner, standby = (make_member(id_, ["one"], last_assignment=previous) for id_ in "ab")
    owner.failed_pools = ["one"]
    assert assign_pools([owner, standby]).owners == {"one": "b"}
    standby.failed_pools = ["one"]
    assert assign_pools([owner, standby]).owners == previous.owners == {"one": "a"}
