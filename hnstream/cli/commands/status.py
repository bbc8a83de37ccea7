from typing import Any

import click

from hnstream.cli.output import (
    format_baseline_summary,
    format_statistic_weights,
    print_table,
    write_json_lines,
)
from hnstream.cli.remote import pass_client
lazy from hnstream.api.client import DaemonClient

_COMPACTED_TEMPLATE = "{folded:,} games, of which {pending:,} await `hnstream rebuild`"
_MERGES_TEMPLATE = "{pending_merges:,} await `hnstream rebuild`"
_COUNTS_TEMPLATE = "{duplicates:,} duplicates, {rejected:,} rejects, {skipped:,} skipped"
_SINK_TEMPLATE = "{topic}, {lag:,} behind"


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print the daemon's response.")
@pass_client
async def print_status(client: DaemonClient, as_json: bool) -> None:
    """Print the status of a running pool. It fails if the pool has a Kafka or Redis error."""
    status = await client.request_json("GET", "")
    if as_json:
        write_json_lines([status])
    else:
        rows = [[label, text] for label, text in _format_fields(status).items() if text]
        print_table(["pool", status["pool"]], rows, left_aligned_count=2)
        if rejects := (await client.request_json("GET", "/rejects?limit=5"))["rejects"]:
            click.echo()
            rows = [[r["source"], r["game_id"] or "", r["reason"]] for r in rejects]
            print_table(["latest rejects", "game", "reason"], rows, left_aligned_count=3)
    errors = status["troubles"]
    if (results_topic := status["results_topic"]) and results_topic["error"]:
        errors["results topic"] = results_topic["error"]
    if errors:
        raise click.ClickException("; ".join(f"{name}: {text}" for name, text in errors.items()))


def _format_fields(status: dict[str, Any]) -> dict[str, Any]:
    """Return the text for each label, or a false value if it does not apply."""
    quality, p99 = status["predictions"], status["freshness_seconds"]["p99"]
    settings = (
        f"{name} {value}" + (" (fixed)" if name in status["pinned"] else "")
        for name, value in status["settings"].items()
    )
    weights = format_statistic_weights(status["statistic_weights"])
    ignored_fields = status["ignored_fields"].items()
    return {
        "games": f"{status['games']:,}" + (", converged" if status["converged"] else ""),
        "compacted": status["folded"] and _COMPACTED_TEMPLATE.format_map(status),
        "merges": status["pending_merges"] and _MERGES_TEMPLATE.format_map(status),
        "players": f"{status['players']:,}",
        "latest game": status["clock"],
        "owner": status["owner"],
        "ignored options": ", ".join(status["ignored_options"]),
        "topic": status["topic"] and f"{status['topic']}, {status['lag']:,} behind",
        "results": f"{status['last_sequence']:,}",
        "results topic": (sink := status["results_topic"]) and _SINK_TEMPLATE.format_map(sink),
        "freshness": p99 and f"99% within {1000 * p99:,.0f} ms",
        "accuracy": quality["accuracy"] and f"{quality['accuracy']:.1%}",
        "log loss": quality["log_loss"] and f"{quality['log_loss']:.4f}",
        "baseline": status["baseline"] and format_baseline_summary(status["baseline"]),
        "statistic weights": ", ".join(map(" ".join, weights)),
        "since the start": _COUNTS_TEMPLATE.format_map(status),
        "ignored fields": ", ".join(f"{name} {count:,}" for name, count in ignored_fields),
        "settings": ", ".join(settings),
    }
