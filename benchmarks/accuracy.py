"""Print the tables of docs/accuracy.md. Run `python -m benchmarks.accuracy`."""

import argparse
from pathlib import Path

from benchmarks.compaction import print_compaction_table
from benchmarks.data_sets import (
    DEFAULT_DATA_DIRECTORY,
    FREE_FOR_ALL_DATA_SET,
    TWO_TEAM_DATA_SETS,
    DataSet,
)
from benchmarks.features import print_feature_table
from benchmarks.newcomers import print_newcomer_table
from benchmarks.placement import print_placement_table
from benchmarks.points import print_points_table
from benchmarks.references import print_hnstream_table, print_reference_tables
from benchmarks.seeds import print_seed_table
from benchmarks.whole_history import print_whole_history_table

DATA_SET_NAMES = [*TWO_TEAM_DATA_SETS, FREE_FOR_ALL_DATA_SET]
TABLE_NAMES = [
    "features",
    "window",
    "newcomers",
    "seeds",
    "points",
    "whole-history",
    "placement",
    "references",
]


def print_named_table(name, data_sets, with_references):
    """A table that is about one data set is omitted unless `data_sets` includes it."""
    by_name = {data_set.name: data_set for data_set in data_sets}
    two_team_sets = [data_set for data_set in data_sets if not data_set.is_free_for_all]
    match name:
        case "features":
            print_feature_table(data_sets)
        case "window":
            print_compaction_table(two_team_sets)
        case "newcomers":
            print_newcomer_table()
        case "seeds":
            print_seed_table(two_team_sets)
        case "points":
            print_points_table(two_team_sets)
        case "whole-history" if "cod-pro" in by_name:
            print_whole_history_table(by_name["cod-pro"].basic_games, with_references)
        case "placement" if "tagpro-ranked" in by_name:
            print_placement_table(by_name["tagpro-ranked"], with_references)
        case "references":
            (print_reference_tables if with_references else print_hnstream_table)(data_sets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("tables", nargs="*", choices=TABLE_NAMES, help="the default is all")
    parser.add_argument(
        "--data-set", action="append", choices=DATA_SET_NAMES, help="repeatable; the default is all"
    )
    parser.add_argument(
        "--skip-references",
        action="store_true",
        help="measure only hnstream in `references`, `placement` and `whole-history`",
    )
    options = parser.parse_args()
    data_sets = [DataSet(name, options.directory) for name in options.data_set or DATA_SET_NAMES]
    for name in options.tables or TABLE_NAMES:
        print_named_table(name, data_sets, with_references=not options.skip_references)


if __name__ == "__main__":
    main()
