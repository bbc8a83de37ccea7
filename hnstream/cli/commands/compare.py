import click

from hnstream.cli.output import print_line, write_json_lines
from hnstream.cli.remote import pass_client
lazy from hnstream.api.client import DaemonClient

_DIFFERENCE_TEMPLATE = "is {chance:.0%}: the difference is {points:+.0f} ± {sigma:.0f} points"
_EVIDENCE_TEMPLATE = (
    "Games have removed {learned:.0%} of its variance. They were teammates {together:,} times, "
    "and opponents {against:,} times."
)


@click.command("compare")
@click.argument("one")
@click.argument("other")
@click.option("--mode", help="Compare their skills in this mode.")
@click.option("--json", "as_json", is_flag=True, help="Print the daemon's response.")
@pass_client
async def compare_players(
    client: DaemonClient, one: str, other: str, mode: str | None, as_json: bool
) -> None:
    """Print the probability that the player ONE is more skilled than OTHER."""
    query = {"one": one, "other": other, "mode": mode or ""}
    comparison = await client.request_json("GET", "/compare", params=query)
    if as_json:
        write_json_lines([comparison])
        return
    difference = _DIFFERENCE_TEMPLATE.format_map(comparison)
    print_line(f"The probability that {one} is better than {other} {difference}.")
    if comparison["linked"]:
        click.echo(_EVIDENCE_TEMPLATE.format_map(comparison))
    else:
        click.echo("No chain of games links them, so their ratings may not be on one scale.")
