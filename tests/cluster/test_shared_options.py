"""Which options a member uses for a pool that it takes over."""

from contextlib import closing

import pytest

from hnstream.cluster.shared_options import MemberOptions, agree_on_options
from hnstream.errors import FatalError
from hnstream.rating.options import EligibilityRules, PoolOptions
from hnstream.storage.journal import Journal
from hnstream.storage.pool_store import PoolStore

DEFAULTS = PoolOptions()
CUSTOM = PoolOptions({"spread": 60.0}, EligibilityRules(9, 2.5), 1_000, {"ctf": 2.0})
CUSTOM_FLAGS = ["--active-days", "--mode-weight", "--placement-games", "--spread", "--window"]


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "pool.journal")) as journal:
        yield journal


def take_over(journal, options, version=0, connections=()):
    return agree_on_options(journal, MemberOptions(version, options, list(connections)))


def test_only_a_higher_version_replaces_the_recorded_options(journal):
    assert take_over(journal, CUSTOM) == (CUSTOM, [])
    assert take_over(journal, DEFAULTS) == (CUSTOM, CUSTOM_FLAGS)
    assert take_over(journal, DEFAULTS, version=1) == (DEFAULTS, [])
    for version in 0, 1:
        assert take_over(journal, CUSTOM, version) == (DEFAULTS, CUSTOM_FLAGS)


def test_journal_without_a_record_keeps_the_options_that_it_last_ran_with(journal):
    last_options = PoolOptions(eligibility=EligibilityRules(placement_games=9))
    PoolStore(journal, last_options).load_pool()
    assert take_over(journal, DEFAULTS) == (last_options, ["--placement-games"])


def test_member_that_lacks_a_connection_is_refused(journal):
    take_over(journal, DEFAULTS, connections=["--topic a", "--redis"])
    take_over(journal, DEFAULTS, connections=["--topic a", "--redis", "--decoder"])
    with pytest.raises(FatalError, match=r"with --topic a, which .* --settings-version 1"):
        take_over(journal, DEFAULTS, connections=["--topic b", "--redis"])
    assert take_over(journal, DEFAULTS, version=1, connections=["--topic b"]) == (DEFAULTS, [])
