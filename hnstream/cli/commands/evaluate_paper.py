"""`hnstream evaluate --protocol paper`."""

from pathlib import Path
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import track

from hnstream.cli.extras import require_extra
from hnstream.cli.input_file import InputFile
from hnstream.cli.options.model import parse_fixed_settings
from hnstream.cli.output import print_table, report_errors, write_json_lines
from hnstream.rating.options import PoolOptions
lazy from hnstream.analysis.paper_protocol import (
    PAPER_SYSTEMS,
    TRAINING_FRACTIONS,
    run_paper_protocol,
)
lazy from hnstream.analysis.plots import plot_error_rates
lazy from hnstream.cli.offline import ingest_file


def evaluate_by_paper_protocol(
    input_file: InputFile, as_json: bool, plot: Path | None, options: dict[str, Any]
) -> None:
    """`--model` selects one of the paper's two methods. By default both run."""
    excluded_name = {"paper": "H-SVR", "svr": "H-ZGL"}.get(options["model"])
    system_names = [name for name in PAPER_SYSTEMS if name != excluded_name]
    if "H-SVR" in system_names:
        require_extra("svr")
    pool = ingest_file(
        input_file, PoolOptions(parse_fixed_settings(options | {"model": "paper"}))
    ).pool
    console = Console(stderr=True)
    results = track(
        run_paper_protocol(pool, system_names),
        "Training",
        len(TRAINING_FRACTIONS),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    with report_errors():
        error_rates = dict(results)
    if as_json:
        entries = [{"share": fraction, "errors": row} for fraction, row in error_rates.items()]
        write_json_lines([{"shares": entries}])
    else:
        rows = (
            [
                f"{fraction:.0%}",
                *(f"{rate.mean:.4f} ± {rate.deviation:.4f}" for rate in row.values()),
            ]
            for fraction, row in error_rates.items()
        )
        print_table(["Error, learning from", *system_names], rows)
    if plot:
        with report_errors(f"cannot write {plot}: "):
            plot_error_rates(error_rates, plot)
    input_file.raise_if_rejected()
