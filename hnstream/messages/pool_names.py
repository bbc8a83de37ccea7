"""The rule for pool names, which become file names, Redis keys and Kafka topic names."""

import re

DEFAULT_POOL_NAME = "games"
POOL_NAME_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}")
POOL_NAME_RULE = (
    "up to 200 letters, digits, dots, dashes and underscores, not starting with a dot or dash"
)
