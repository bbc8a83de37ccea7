"""The `--tier` option, whose value is a dict of minimum points by name."""

import re
from collections.abc import Sequence

import click
from click.types import StringParamType

from hnstream.cli.options.decorators import define_option

_TIER_PATTERN = re.compile(r"([^=]+)=\s*([+-]?[0-9]{1,18})(?:[\s,]+|\Z)")


class _TierList(StringParamType):
    def split_envvar_value(self, value: str) -> Sequence[str]:
        """Click would split at every space, but a tier's name may contain one."""
        return [value]


def _parse_tiers(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, int]:
    """Each of `texts` has one or more tiers, separated by commas or spaces."""
    tiers: dict[str, int] = {}
    for text in texts:
        if not text or _TIER_PATTERN.sub("", text):
            raise click.ClickException(
                f"--tier takes NAME=MIN_POINTS with an integer, such as gold=1600, not {text!r}"
            )
        for name, points in _TIER_PATTERN.findall(text):
            if (name := name.strip()) in tiers:
                raise click.ClickException(f"--tier gives the tier {name!r} twice")
            tiers[name] = int(points)
    return tiers


tier_option = define_option(
    "--tier",
    metavar="NAME=MIN_POINTS",
    type=_TierList(),
    multiple=True,
    callback=_parse_tiers,
    help="A tier, and the points at which it starts. Repeat it for more tiers. Points below the "
    "lowest have no tier.",
)
