import math
from pathlib import Path
from typing import Any, BinaryIO

import click
from msgspec.structs import asdict
lazy from rich.console import Console

from hnstream.cli.commands.evaluate_paper import evaluate_by_paper_protocol
from hnstream.cli.extras import require_extra
from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.options.model import define_model_options, parse_fixed_settings
from hnstream.cli.output import (
    format_baseline_summary,
    format_statistic_weights,
    print_table,
    report_errors,
    write_json_lines,
)
from hnstream.rating.options import PoolOptions
lazy from hnstream.analysis.evaluation import Evaluation, EvaluationReport, ScoreSummary
lazy from hnstream.analysis.plots import plot_scores
lazy from hnstream.analysis.reference_evaluation import ReferenceEvaluation
lazy from hnstream.analysis.reference_systems import REFERENCE_SYSTEMS
lazy from hnstream.analysis.statistics_report import StatisticsReport, build_statistics_report
lazy from hnstream.arrays import Array
lazy from hnstream.cli.offline import ingest_with_ablation
lazy from hnstream.rating.queries import PoolQueries

_ABLATED_NAME = "hnstream without statistics"


@click.command("evaluate")
@click.option("--predictions", type=click.File("wb"), help="Write each prediction to this file.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    is_flag=False,
    flag_value="evaluation.png",
    help="Plot the results to this file, or to evaluation.png.",
)
@click.option("--compare", is_flag=True, help="Also run Elo, TrueSkill and OpenSkill.")
@click.option(
    "--tune-peers",
    "tune_references",
    is_flag=True,
    help="Also run those systems with settings tuned on the first half. This is slow.",
)
@click.option(
    "--protocol",
    type=click.Choice(["online", "paper"]),
    default="online",
    show_default=True,
    help="With `paper`, H-ZGL, H-SVR, Elo and TrueSkill train on random fractions of FILE.",
)
@pass_input_file
@define_model_options("svr")
def evaluate_file(
    input_file: InputFile,
    predictions: BinaryIO | None,
    as_json: bool,
    plot: Path | None,
    compare: bool,
    tune_references: bool,
    protocol: str,
    **options: Any,
) -> None:
    """Report how well the games in FILE are predicted, each from the games before it."""
    runs_references = compare or tune_references
    if plot:
        require_extra("plot")
    if protocol == "paper":
        if predictions or runs_references or options["model"] == "live":
            raise click.UsageError(
                "--protocol paper takes no --predictions, --compare, --tune-peers or --model live"
            )
        evaluate_by_paper_protocol(input_file, as_json, plot, options)
        return
    if options["model"] == "svr":
        raise click.UsageError("H-SVR has no online update, so --model svr needs --protocol paper")
    if runs_references:
        require_extra("peers")

    pool_options = PoolOptions(parse_fixed_settings(options))
    evaluation, ablated = ingest_with_ablation(input_file, pool_options)
    if not len(evaluation.games):
        raise click.ClickException("there are no games to evaluate")
    if predictions:
        queries = PoolQueries(evaluation.pool)
        write_json_lines(queries.iterate_predictions(evaluation.predictions), predictions)
    scores = {"hnstream": evaluation.compute_scores()}
    if ablated:
        scores[_ABLATED_NAME] = ablated.compute_scores()
    if runs_references:
        scores |= _score_reference_systems(evaluation, tune_references)
    systems = {name: ScoreSummary.from_second_half(games) for name, games in scores.items()}
    overall, report = ScoreSummary.from_scores(scores["hnstream"]), evaluation.build_report()
    statistics = build_statistics_report(evaluation, scores[_ABLATED_NAME]) if ablated else None
    if as_json:
        comparisons = {"systems": systems, "statistics": statistics}
        write_json_lines([asdict(overall) | asdict(report) | comparisons])
    else:
        _print_report(overall, report, systems)
        if statistics:
            _print_statistics(statistics)
    if plot:
        with report_errors(f"cannot write {plot}: "):
            plot_scores(scores, plot)
    input_file.raise_if_rejected()


def _score_reference_systems(evaluation: Evaluation, with_tuning: bool) -> dict[str, Array]:
    references, scores = ReferenceEvaluation(evaluation), {}
    for system in REFERENCE_SYSTEMS:
        with Console(stderr=True).status(f"Running {system.name}"):
            scores[system.name] = references.score_with_defaults(system)
            if with_tuning:
                scores[f"{system.name}, tuned"] = references.score_with_tuning(system)
    return scores


def _print_report(
    overall: ScoreSummary, report: EvaluationReport, systems: dict[str, ScoreSummary]
) -> None:
    subsets = {
        "All games": overall,
        "Second half": report.second_half,
        "With a newcomer": report.newcomers,
        **{f"Mode {name}": summary for name, summary in report.modes.items()},
    }
    _print_summaries("", subsets)
    if len(systems) > 1:
        click.echo()
        _print_summaries("On the second half", systems)
    if report.baseline:
        click.echo(f"\nAgainst baseline_win, {format_baseline_summary(asdict(report.baseline))}.")


def _print_statistics(report: StatisticsReport) -> None:
    click.echo()
    rows = list(map(list, format_statistic_weights(report.weights)))
    print_table(["Statistic", "points per standard deviation"], rows)
    if math.isnan(report.gain):
        click.echo("\nThere are too few decided games to measure what statistics add.")
        return
    verb = "lower" if report.gain >= 0 else "raise"
    text = f"\nStatistics {verb} the log loss by {abs(report.gain):.4f} ± {report.margin:.4f}"
    if abs(report.gain) <= report.margin:
        text += ", which is not significant"
    elif not math.isnan(report.edge_gain):
        text += f", which changes the edge by {report.edge_gain:+.0%}"
    click.echo(text + ".")


def _print_summaries(title: str, summaries: dict[str, ScoreSummary]) -> None:
    rows = []
    for name, summary in summaries.items():
        game_count, *scores = asdict(summary).values()
        cells = (f"{score:.4f}".replace("nan", "-") for score in scores)
        rows.append([name, f"{game_count:,}", *cells])
    print_table([title, "games", "log loss", "accuracy", "Brier", "calibration error"], rows)
