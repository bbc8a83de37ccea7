"""An example matchmaker. Run it with `python examples/matchmaker.py REDIS_URL < tickets`.

Each input line is a ticket: one player id, or the space-separated ids of a party. Each match is
printed as one line of JSON.
"""

import json
import sys
from itertools import accumulate

from redis import RedisError

from hnstream.client import NotReady, Ratings

LOBBY_SIZE = 10
MIN_QUALITY = 0.9


def find_match(client, queue):
    """Return the best match among tickets adjacent in rating, or None if below MIN_QUALITY."""
    ratings = client.lobby(player for ticket in queue for player in ticket)
    queue.sort(key=lambda ticket: sum(ratings[player].rating for player in ticket) / len(ticket))
    matches = []
    for start_index in range(len(queue)):
        cumulative_sizes = list(accumulate(map(len, queue[start_index:])))
        if LOBBY_SIZE in cumulative_sizes:
            tickets = queue[start_index : start_index + cumulative_sizes.index(LOBBY_SIZE) + 1]
            players = [player for ticket in tickets for player in ticket]
            try:
                matches.append(client.balance(players, parties=tickets))
            except ValueError:  # These parties cannot be split into two teams of equal size.
                continue
    best_match = max(matches, key=lambda match: match.quality, default=None)
    return best_match if best_match and best_match.quality >= MIN_QUALITY else None


def main(client):
    queue = []
    for new_ticket in filter(None, map(str.split, sys.stdin)):
        queue.append(new_ticket)
        try:
            match = find_match(client, queue)
        except (NotReady, RedisError) as error:  # Keep the queue and retry with the next ticket.
            print(error, file=sys.stderr)
            continue
        if match:
            print(json.dumps({"teams": match.teams, "win": match.win}), flush=True)
            matched_players = {player for team in match.teams for player in team}
            queue = [ticket for ticket in queue if ticket[0] not in matched_players]


if __name__ == "__main__":
    main(Ratings(sys.argv[1]))
