"""The support operations that a soak run mixes into its games."""

import msgspec

_SEASON_INTERVAL_CHUNKS = 10


def create_operations(system, games, chunk_index):
    """Return a void, a correction, an adjustment, a merge and sometimes a season, for `games`."""
    rng = system.rng
    voided, corrected, adjusted, merged = map(msgspec.to_builtins, rng.sample(games[:-1], 4))
    first, second = corrected["teams"]
    teams = [
        team | {"rank": opponent["rank"], "score": opponent["score"]}
        for team, opponent in ((first, second), (second, first))
    ]
    adjustment = {"op": "adjust", "id": system.create_name("ticket"), "points": rng.randint(1, 50)}
    operations = [
        {"op": "void", "id": voided["id"], "keep_gains": rng.random() < 0.5},
        corrected | {"revision": 1, "teams": teams},
        adjustment | {"player": adjusted["teams"][0]["players"][0]},
    ]
    system.game_count -= 1
    # They played against each other, so this game has an anonymous participant.
    alias, account = (str(team["players"][0]) for team in merged["teams"][:2])
    if not system.merges.keys() & {alias, account} and alias not in system.merges.values():
        system.merges[alias] = account
        operations.append({"op": "merge", "player": alias, "into": account})
    if chunk_index % _SEASON_INTERVAL_CHUNKS == _SEASON_INTERVAL_CHUNKS // 2:
        name = system.create_name("season")
        operations.append({"op": "season", "name": name, "time": voided["time"]})
    system.reference_rater.add(operations)
    return list(map(msgspec.json.encode, operations))
