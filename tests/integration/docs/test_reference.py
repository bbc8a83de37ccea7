"""The names, examples and links in the documentation agree with the product."""

import re
from pathlib import Path
from typing import NamedTuple, get_args

import pytest

from hnstream import Rater
from hnstream.api.metrics import METRIC_DEFINITIONS
from hnstream.cli import main
from hnstream.messages.decoding import decode_message
from hnstream.messages.schema import RejectKind
from hnstream.model.settings import TUNABLE_RANGES
from tests.support.csv_files import read_csv_games
from tests.support.docs import read_code_blocks, read_page
from tests.support.paths import REPOSITORY_ROOT

PAGES = [
    *(REPOSITORY_ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
]
COMMAND_PATTERN = re.compile(r"(?:^|`|\| )hnstream ([a-z][a-z-]*)([^`|\n]*)", re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\(([^):#]*)#?([\w-]*)\)")


class CommandExample(NamedTuple):
    page: Path
    name: str
    options: list[str]


class Link(NamedTuple):
    page: Path
    path: str
    """Relative to the directory of `page`, or empty for a link within `page`."""
    anchor: str


def find_commands(pages):
    return [
        CommandExample(page, name, re.findall(r"--[a-z-]+", arguments))
        for page in pages
        for name, arguments in COMMAND_PATTERN.findall(page.read_text().replace("\\\n", " "))
    ]


def list_command_errors(commands):
    errors = []
    for page, name, options in commands:
        if name not in main.commands:
            errors.append(f"{page.name}: unknown command {name}")
            continue
        known_options = {"--help", *[*parameter.opts for parameter in main.commands[name].params]}
        errors += [
            f"{page.name}: {name} has no option {option}"
            for option in options
            if option not in known_options
        ]
    return errors


def find_links(pages):
    return [
        Link(page, path, anchor)
        for page in pages
        for path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text())
    ]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def list_link_errors(links):
    errors = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists():
            errors.append(f"{page.name}: {path} does not exist")
        elif anchor and anchor not in list_anchors(target):
            errors.append(f"{page.name}: {target.name} has no anchor #{anchor}")
    return errors


def test_documented_metrics_equal_the_defined_metrics():
    defined_names = {definition.name for definition in METRIC_DEFINITIONS} | {
        "rejected_total",
        "ignored_fields_total",
        "statistic_weight",
    }
    defined_names |= {"pool_open", "pool_failures_total"}
    defined_names |= {"event_loop_stall_seconds", "event_loop_max_stall_seconds"}
    assert set(re.findall(r"`hnstream_(\w+)", read_page("operations"))) == defined_names


def test_every_reject_kind_and_tunable_setting_is_documented():
    reject_kinds = get_args(RejectKind)
    assert reject_kinds
    assert [kind for kind in reject_kinds if f"| `{kind}` |" not in read_page("messages")] == []
    assert [name for name in TUNABLE_RANGES if f"`{name}`" not in read_page("model")] == []


def test_each_csv_example_is_one_valid_game():
    examples = read_code_blocks("files", "csv")
    assert [len(read_csv_games(text, bot_labels=["Easy AI"])) for text in examples] == [1, 1, 1]


def test_every_example_message_is_accepted():
    inline_operations = re.findall(r'`({"op".*?})`', read_page("messages"))
    examples = [*read_code_blocks("messages", "json"), *inline_operations]
    rater = Rater()
    rater.add(decode_message(example.replace("2027", "2026").encode()) for example in examples)
    assert rater.games == 1


@pytest.mark.parametrize("page_name", ["hypernode-graphs", "hb-graphs"])
def test_python_example_prints_the_documented_output(page_name, capsys):
    [example] = read_code_blocks(page_name, "python")
    [expected_output] = read_code_blocks(page_name, "text")
    exec(example, {})
    assert capsys.readouterr().out == expected_output


def test_documented_commands_and_options_exist():
    commands = find_commands(PAGES)
    assert commands
    assert any(command.options for command in commands)
    assert list_command_errors(commands) == []


def test_command_checker_reports_an_unknown_command_and_unknown_options(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `hnstream rank FILE` or `hnstream rate FILE --format csv`.\n"
        "hnstream simulate --gamez 5 | hnstream send - --url URL \\\n"
        "  --tokn TOKEN\n"
    )
    assert list_command_errors(find_commands([page])) == [
        "page.md: unknown command rank",
        "page.md: simulate has no option --gamez",
        "page.md: send has no option --tokn",
    ]


def test_link_targets_and_anchors_exist():
    links = find_links(PAGES)
    assert links
    assert any(link.anchor for link in links)
    assert list_link_errors(links) == []


def test_link_checker_reports_a_missing_file_and_missing_anchors(tmp_path):
    (tmp_path / "other.md").write_text("## The `rate` command\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n"
        "[valid](other.md), [valid](other.md#the-rate-command), [valid](#title)\n"
        "[invalid](missing.md), [invalid](other.md#title), [invalid](#missing)\n"
    )
    assert list_link_errors(find_links([page])) == [
        "page.md: missing.md does not exist",
        "page.md: other.md has no anchor #title",
        "page.md: page.md has no anchor #missing",
    ]
