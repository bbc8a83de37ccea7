import time
from contextlib import closing

import pytest

from tests.support.stored_pool import StoredPool


@pytest.fixture
def stored(tmp_path):
    with closing(StoredPool(tmp_path, now=float(int(time.time())))) as pool:
        yield pool
