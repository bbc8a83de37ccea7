"""A daemon that has warmed up compiles no further kernel."""

import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT

SCRIPT = """
import gc
from numba.core.dispatcher import Dispatcher
from hnstream import Rater
from hnstream.rating.warm_up import warm_up
from tests.support.team_details import make_detailed_games

def list_signatures():
    kernels = (value for value in gc.get_objects() if type(value).__base__ is Dispatcher)
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

warm_up()
assert (expected := list_signatures())
rater = Rater()
rater.add(make_detailed_games(600))
rater.solve()
rater.compare("p1", "p2")
print(*sorted(name for name, _ in list_signatures() - expected))
"""


def test_statistics_roles_and_bots_need_no_further_kernel():
    command = [sys.executable, "-c", SCRIPT]
    assert subprocess.check_output(command, text=True, cwd=REPOSITORY_ROOT).split() == []
