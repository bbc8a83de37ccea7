"""The reference system of `benchmarks.throughput`: a Kafka consumer that rates with OpenSkill.

It uses the daemon's event loop, decoding, Redis connection and consumer settings. Each batch is
made durable with its offsets in one SQLite commit, and changed ratings coalesce into writes of the
daemon's size. It keeps no leaderboards and no history, and starts with a rating for every player.
"""

import asyncio
import gc
import itertools
import sqlite3
import sys
from collections import defaultdict

import msgspec
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from openskill.models import PlackettLuce

from hnstream.messages.decoding import decode_message
from hnstream.redis.commands import PLAYERS_PER_WRITE
from hnstream.redis.connection import connect_to_primary, execute_commands
from hnstream.runtime.pipeline import MAX_BATCH_MESSAGES

TOPIC = "games"
POOL_NAME = "openskill"
RATINGS_KEY = f"hn:{{{POOL_NAME}}}:ratings"
META_KEY = f"hn:{{{POOL_NAME}}}:meta"


class PublishedRating(msgspec.Struct, gc=False):
    mu: float
    sigma: float


class OpenSkillConsumer:
    def __init__(self, player_count):
        self.model = PlackettLuce()
        self.ratings = defaultdict(self.model.rating)
        self.ratings.update((player, self.model.rating()) for player in range(player_count))
        self.rated_game_ids = set()
        self.changed_players = set()
        self.has_changes = asyncio.Event()
        self.correct_prediction_count = 0
        self.database = sqlite3.connect("openskill.db", check_same_thread=False)
        self.database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE batches (games); CREATE TABLE offsets (partition PRIMARY KEY, next);"
        )

    async def consume_topic(self, bootstrap_servers, start_offsets):
        """`start_offsets` has one offset per partition, in partition order."""
        consumer = AIOKafkaConsumer(
            bootstrap_servers=bootstrap_servers,
            fetch_max_wait_ms=100,
            isolation_level="read_committed",
        )
        await consumer.start()
        await consumer._client.set_topics([TOPIC])
        partitions = [
            TopicPartition(TOPIC, index) for index in consumer.partitions_for_topic(TOPIC)
        ]
        consumer.assign(partitions)
        for partition, offset in zip(sorted(partitions), start_offsets, strict=True):
            consumer.seek(partition, offset)
        print("ready", flush=True)
        while True:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=MAX_BATCH_MESSAGES)
            values = [record.value for records in fetched.values() for record in records]
            next_offsets = [
                (partition.partition, records[-1].offset + 1)
                for partition, records in fetched.items()
            ]
            games = [
                game for game in map(decode_message, values) if game.id not in self.rated_game_ids
            ]
            await asyncio.to_thread(self.commit_batch, values, next_offsets)
            for game in games:
                self.rate_game(game)
            self.has_changes.set()

    def commit_batch(self, values, next_offsets):
        with self.database:
            self.database.execute("INSERT INTO batches VALUES (?)", [b"\n".join(values)])
            self.database.executemany("REPLACE INTO offsets VALUES (?, ?)", next_offsets)

    def rate_game(self, game):
        """Predict `game`, and then update its players' ratings."""
        ratings, ranks = self.ratings, [team.rank for team in game.teams]
        team_ratings = [[ratings[player] for player in team.players] for team in game.teams]
        probabilities = self.model.predict_win(team_ratings)
        self.correct_prediction_count += probabilities[ranks.index(1)] == max(probabilities)
        for team, updated in zip(game.teams, self.model.rate(team_ratings, ranks), strict=True):
            ratings.update(zip(team.players, updated, strict=True))
            self.changed_players.update(team.players)
        self.rated_game_ids.add(game.id)

    async def publish_changes(self, redis):
        encode_lines = msgspec.json.Encoder().encode_lines
        connection = await redis.connection_pool.get_connection()
        while await self.has_changes.wait():
            self.has_changes.clear()
            players, self.changed_players = list(self.changed_players), set()
            game_count = len(self.rated_game_ids)
            for start in range(0, len(players), PLAYERS_PER_WRITE):
                chunk = players[start : start + PLAYERS_PER_WRITE]
                ratings = map(self.ratings.__getitem__, chunk)
                published = [PublishedRating(rating.mu, rating.sigma) for rating in ratings]
                values = encode_lines(published).split(b"\n")
                commands = [
                    ("HSET", RATINGS_KEY, *itertools.chain(*zip(chunk, values, strict=False)))
                ]
                if start + PLAYERS_PER_WRITE >= len(players):
                    commands.append(("HSET", META_KEY, "games", game_count))
                await execute_commands(connection, ("MULTI",), *commands, ("EXEC",))


async def main(bootstrap_servers, redis_url, player_count, *start_offsets):
    consumer = OpenSkillConsumer(int(player_count))
    sys.setswitchinterval(0.0005)
    gc.disable()  # Ratings form no cycles, and collecting a million of them takes half a second.
    async with connect_to_primary(redis_url, META_KEY) as redis:
        await asyncio.gather(
            consumer.consume_topic(bootstrap_servers, map(int, start_offsets)),
            consumer.publish_changes(redis),
        )


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
