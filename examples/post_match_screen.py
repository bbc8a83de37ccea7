"""Print a post-match screen for each game: `python examples/post_match_screen.py HOST:PORT TOPIC`.

TOPIC is the daemon's --results-topic. A real service would also commit its offsets.
"""

import asyncio
import json
import sys

from aiokafka import AIOKafkaConsumer


def format_player(player):
    points, change = player["points"], player["points_change"]
    score = "in placement" if points is None else f"{points} ({change:+})"
    return f"  {player['player']:<20} {score}" + ("  quit" if player.get("quit") else "")


def format_screen(result):
    lines = [f"Game {result['game']}" + (f", {result['mode']}" if result["mode"] else "")]
    for team in sorted(result["teams"], key=lambda team: team["rank"]):
        chance = "" if team["win"] is None else f", with a {team['win']:.0%} chance to win"
        lines += [f"Rank {team['rank']}{chance}", *map(format_player, team["players"])]
    return "\n".join(lines)


async def main(servers, topic):
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        isolation_level="read_committed",  # Otherwise results can repeat after a daemon's crash.
    ) as consumer:
        async for record in consumer:
            result = json.loads(record.value)
            if result["type"] == "rated":
                print(format_screen(result), end="\n\n", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
