"""The names of a pool's keys in Redis. The braces put them all in one Cluster hash slot."""

from urllib.parse import quote

SCHEMA_VERSION = 1


class RedisKeys:
    def __init__(self, pool_name: str) -> None:
        self.prefix = f"hn:{{{pool_name}}}:"
        self.ratings = self.prefix + "ratings"
        self.aliases = self.prefix + "aliases"
        self.overall = self.prefix + "overall"
        self.erased = self.prefix + "erased"
        self.operations = self.prefix + "operations"
        self.meta = self.prefix + "meta"

    def get_leaderboard_key(self, mode: str | None = None, ended_season: str | None = None) -> str:
        # The season name is escaped because, unlike the mode, it is not at the end of the key.
        season = "" if ended_season is None else f"season:{quote(ended_season, safe='()')}:"
        return f"{self.prefix}{season}board" + (f":{mode}" if mode else "")

    def get_staging_key(self, leaderboard_key: str) -> str:
        """Return the key that is filled and then renamed to `leaderboard_key`, as in schema 1."""
        return f"{self.prefix}draft:{leaderboard_key}"

    def is_leaderboard_key(self, key: str) -> bool:
        """Return whether `key` is a leaderboard of any mode or season, or a staging key."""
        return key.removeprefix(self.prefix).partition(":")[0] in ("board", "season", "draft")
