"""The daemons and servers of a soak run, with a record of what the pool should end up holding."""

import itertools
import shutil
import signal
import time

import msgspec

from harness import soak_decoder
from harness.kafka_client import create_topic, produce_messages
from harness.memory import read_peak_memory
from harness.polling import wait_until
from harness.settings import FIXED_OPTIONS, FIXED_SETTINGS
from harness.soak_results import ResultsAuditor
from hnstream import Rater

TOPIC, RESULTS_TOPIC, GROUP = "soak", "soak-results", "soak-group"
JSON_HEADERS = {"hnstream-format": "json"}
"""A record with these headers bypasses the custom decoder."""

_MARKER_WRITE_SECONDS = 0.5


class SoakSystem:
    def __init__(self, daemons, kafka, redis, rng, group_size=0):
        """Start one daemon, or a group of `group_size`."""
        self.daemons, self.kafka, self.redis, self.rng = daemons, kafka, redis, rng
        self.reference_rater = Rater(**FIXED_SETTINGS)
        """It gets each valid game once."""
        self.game_count = self.kafka_reject_count = 0
        self.ban_states = {}
        """By player id, whether they should be banned."""
        self.merges = {}
        """By alias, its account."""
        self.last_game = None
        self.max_stall_seconds = self.peak_memory_bytes = 0
        self._paused_processes = set()
        self._name_numbers = itertools.count()
        for topic in TOPIC, RESULTS_TOPIC:
            create_topic(kafka, topic)
        options = [*FIXED_OPTIONS, "--decoder=soak_decoder:decode", "--season-reset=0.25"]
        options += [f"--results-topic={RESULTS_TOPIC}"] + [f"--group={GROUP}"] * bool(group_size)
        self.members = [
            daemons.create(*options, name=f"daemon-{index}", kafka=kafka, topic=TOPIC, redis=redis)
            for index in range(group_size or 1)
        ]
        self.daemon = self.members[0]
        """Any member of a group serves any request."""
        for member in self.members:
            shutil.copy(soak_decoder.__file__, member.directory)
            member.start()
        self.auditor = ResultsAuditor(self.members, kafka, RESULTS_TOPIC, TOPIC)

    def find_owner(self, members=None):
        """Block until one of `members`, by default all, has the pool open, and return it."""

        def find_open_member():
            for member in members or self.members:
                member.check_running()
                if member.get_metric("pool_open"):
                    return member
            return None

        return wait_until(find_open_member, "an owner of the pool", timeout=300)

    def create_name(self, prefix):
        return f"{prefix}-{next(self._name_numbers)}"

    def register_games(self, games):
        """Expect each of `games` to be counted once, and return them as JSON."""
        self.reference_rater.add(games)
        self.game_count += len(games)
        self.last_game = games[-1]
        return list(map(msgspec.json.encode, games))

    def create_rematch(self):
        """Register a new game like the last one. Return its id and its JSON."""
        game = msgspec.structs.replace(self.last_game, id=self.create_name("rematch"))
        return game.id, *self.register_games([game])

    def produce_records(self, records, prefix=None, **options):
        """Send JSON `records`: through the decoder if they have one of its prefixes."""
        if prefix:
            produce_messages(self.kafka, TOPIC, [prefix + record for record in records], **options)
        else:
            produce_messages(self.kafka, TOPIC, records, headers=JSON_HEADERS, **options)

    def wait_for_game_status(self, game_id, status):
        def has_status():
            return self.daemon.request(f"games/{game_id}").body.get("status") == status

        wait_until(has_status, f"game {game_id} to be {status}")

    def wait_until_converged(self):
        return self.daemon.wait_until_converged(self.game_count, timeout=300)

    def wait_for_compaction(self):
        wait_until(lambda: self.daemon.request("").body.get("folded"), "a compaction", timeout=300)

    def select_small_window(self):
        """Return the option that compacts about half of the five-a-side games so far."""
        return f"--window={5 * self.game_count}"

    def stop_kafka(self):
        """Stop the broker, while the daemons are paused so that no commit is in progress.

        A lone broker that shuts down can lose a commit's markers. That blocks every
        `read_committed` consumer of the topic for good, whatever its producer does.
        """
        for member in self.members:
            self.pause_daemon(member)
        time.sleep(_MARKER_WRITE_SECONDS)
        self.kafka.stop(signal.SIGTERM)
        for member in self.members:
            member.process.send_signal(signal.SIGCONT)

    def stop_daemon(self, signal_number=signal.SIGKILL, member=None):
        self.record_measurements(member or self.daemon)
        return (member or self.daemon).stop(signal_number)

    def pause_daemon(self, member):
        self.record_measurements(member)
        self._paused_processes.add(member.process)
        member.process.send_signal(signal.SIGSTOP)

    def record_measurements(self, member):
        """Read the figures that a restart of the daemon resets."""
        if member.process not in self._paused_processes:  # A pause counts as a stall.
            self.max_stall_seconds = max(self.max_stall_seconds, member.get_max_stall_seconds())
        memory_bytes = read_peak_memory(member.process.pid)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
