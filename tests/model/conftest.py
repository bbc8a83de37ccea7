import time

import numpy as np
import pytest

from hnstream.history.admission import BatchBuilder
from hnstream.history.ledger import Ledger
from hnstream.messages.decoding import convert_message
from hnstream.model.outcomes import compute_outcomes
from hnstream.model.solve import HistorySnapshot


@pytest.fixture(scope="session")
def make_snapshot():
    """A function from a list of valid game messages to their `HistorySnapshot`."""

    def make_snapshot(games):
        ledger = Ledger()
        builder = BatchBuilder(ledger)
        assert not builder.admit_messages(list(map(convert_message, games)), time.time()).rejected
        ledger.record_batch(builder.build_batch())
        return HistorySnapshot(
            history=ledger.history,
            outcomes=compute_outcomes(ledger.history.games, ledger.history.teams),
            active_mask=ledger.active_mask,
            seeds=ledger.seeds,
            player_count=len(ledger.players),
            season_starts=np.empty(0),
            prefix=ledger.prefix,
            priors=None,
        )

    return make_snapshot
