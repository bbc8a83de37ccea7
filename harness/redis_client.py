"""Redis client helpers that read the documented keys without using `hnstream.client`."""

import json

import redis


def connect_redis(server):
    """Return a client for `server` that decodes responses to `str`."""
    return redis.Redis(host="127.0.0.1", port=server.port, decode_responses=True)


def read_published_ratings(server, pool="games"):
    """Return the decoded JSON rating of every player of `pool`, by player id."""
    encoded_ratings = connect_redis(server).hgetall(f"hn:{{{pool}}}:ratings")
    return {player: json.loads(rating) for player, rating in encoded_ratings.items()}
