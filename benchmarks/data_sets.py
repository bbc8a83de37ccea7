"""The real data sets of docs/accuracy.md, and the evaluations that several tables share."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from benchmarks.performance_reference import define_performance_systems
from hnstream.analysis.evaluation import Evaluation, ScoreSummary
from hnstream.analysis.reference_evaluation import ReferenceEvaluation
from hnstream.files.records import read_records
from hnstream.messages.decoding import decode_message
from hnstream.rating.options import PoolOptions

DEFAULT_DATA_DIRECTORY = Path("../shared/data")
TWO_TEAM_DATA_SETS = [
    "atp-doubles",
    "frc-robotics",
    "cod-pro",
    "epl-minutes",
    "football-international",
    "lol-oracle",
    "tagpro-ranked",
    "wnba",
]
FREE_FOR_ALL_DATA_SET = "formula1"


@dataclass
class DataSet:
    name: str
    directory: Path = DEFAULT_DATA_DIRECTORY

    @cached_property
    def games(self):
        with (self.directory / f"{self.name}.jsonl.gz").open("rb") as file:
            return [decode_message(record.value) for record in read_records(file)]

    @cached_property
    def basic_games(self):
        """Without statistics and roles."""
        return remove_team_field(remove_team_field(self.games, "stats"), "roles")

    @cached_property
    def evaluation(self):
        return run_evaluation(self.games)

    @cached_property
    def summary(self):
        return ScoreSummary.from_second_half(self.evaluation.compute_scores())

    @cached_property
    def references(self):
        return ReferenceEvaluation(self.evaluation)

    @cached_property
    def performance_system(self):
        """The variant of the reference with statistics that best predicts the first half."""

        def compute_training_loss(system_type):
            scores = self.references.score_with_tuning(system_type)
            return ScoreSummary.from_scores(scores[: len(scores) // 2]).log_loss

        return min(define_performance_systems(self.games), key=compute_training_loss)

    @property
    def is_free_for_all(self):
        return self.name == FREE_FOR_ALL_DATA_SET

    @property
    def column_name(self):
        return f"`{self.name.split('-')[0]}`"


def run_evaluation(games, **fixed_settings):
    evaluation = Evaluation(PoolOptions(fixed_settings))
    assert not evaluation.ingest_messages(games)
    return evaluation


def evaluate_games(games, **fixed_settings):
    """Return the summary of hnstream's scores on the second half of `games`."""
    return ScoreSummary.from_second_half(run_evaluation(games, **fixed_settings).compute_scores())


def compute_edge(summary):
    return math.log(2) - summary.log_loss


def has_team_field(games, field):
    return any(getattr(team, field) is not None for game in games for team in game.teams)


def remove_team_field(games, field):
    return [
        replace(game, teams=[replace(team, **{field: None}) for team in game.teams])
        for game in games
    ]
