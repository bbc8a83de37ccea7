"""Compare hnstream's predictions of real games with those of the reference systems."""

from statistics import geometric_mean

from benchmarks.data_sets import compute_edge, has_team_field
from benchmarks.elo_mmr import evaluate_elo_mmr
from benchmarks.tables import print_table
from hnstream.analysis.evaluation import ScoreSummary
from hnstream.analysis.reference_systems import OpenSkill, TrueSkill

REFERENCE_SYSTEMS = [TrueSkill, OpenSkill]
DEFAULT_NAMES = [system.name for system in REFERENCE_SYSTEMS]
TUNED_NAMES = [f"{name}, tuned" for name in DEFAULT_NAMES]


def evaluate_references(data_set):
    """Return a summary for each of `DEFAULT_NAMES` and `TUNED_NAMES`."""
    references = data_set.references
    scores = [
        *map(references.score_with_defaults, REFERENCE_SYSTEMS),
        *map(references.score_with_tuning, REFERENCE_SYSTEMS),
    ]
    summaries = map(ScoreSummary.from_second_half, scores)
    return dict(zip(DEFAULT_NAMES + TUNED_NAMES, summaries, strict=True))


def print_two_team_table(data_sets):
    rows, edge_ratios = [], []
    for data_set in data_sets:
        summary, references = data_set.summary, evaluate_references(data_set)
        edge_ratio = compute_edge(summary) / max(compute_edge(references[n]) for n in TUNED_NAMES)
        edge_ratios.append(edge_ratio)
        log_losses = [column.log_loss for column in (*references.values(), summary)]
        calibration = f"{summary.calibration_error:.3f}"
        rows.append([f"`{data_set.name}`", *log_losses, f"{edge_ratio:.2f}x", calibration])
    names = [*DEFAULT_NAMES, *TUNED_NAMES, "hnstream"]
    rows.append(["Geometric mean", *[""] * len(names), f"{geometric_mean(edge_ratios):.2f}x", ""])
    print_table(["Data set", *names, "Edge ratio", "Calibration error"], rows)


def print_statistics_table(data_sets):
    rows = []
    for data_set in data_sets:
        scores = data_set.references.score_with_tuning(data_set.performance_system)
        summary, reference = data_set.summary, ScoreSummary.from_second_half(scores)
        edge_ratio = f"{compute_edge(summary) / compute_edge(reference):.2f}x"
        rows.append([f"`{data_set.name}`", reference.log_loss, summary.log_loss, edge_ratio])
    print_table(["Data set", "OpenSkill with statistics, tuned", "hnstream", "Edge ratio"], rows)


def print_free_for_all_table(data_set):
    default, tuned = evaluate_elo_mmr(data_set)
    summaries = evaluate_references(data_set)
    summaries |= {"Elo-MMR": default, "Elo-MMR, tuned": tuned, "hnstream": data_set.summary}
    accuracies = [f"{summary.accuracy:.3f}" for summary in summaries.values()]
    print_table(["Data set", *summaries], [[f"`{data_set.name}`", *accuracies]])


def print_reference_tables(data_sets):
    if selected := [data_set for data_set in data_sets if not data_set.is_free_for_all]:
        print_two_team_table(selected)
    if selected := [data_set for data_set in selected if has_team_field(data_set.games, "stats")]:
        print_statistics_table(selected)
    for data_set in data_sets:
        if data_set.is_free_for_all:
            print_free_for_all_table(data_set)


def print_hnstream_table(data_sets):
    """Print only hnstream's figures from `print_reference_tables`."""
    rows = []
    for data_set in data_sets:
        summary = data_set.summary
        edge = "" if data_set.is_free_for_all else f"{compute_edge(summary):.5f}"
        figures = summary.log_loss, edge, summary.accuracy, summary.calibration_error
        rows.append([f"`{data_set.name}`", *figures])
    print_table(["Data set", "Log loss", "Edge", "Pairwise accuracy", "Calibration error"], rows)
