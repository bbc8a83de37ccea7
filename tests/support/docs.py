"""Reads the pages under `docs/`, so that tests can run their examples."""

import re

from tests.support.paths import REPOSITORY_ROOT


def read_page(page_name):
    return (REPOSITORY_ROOT / "docs" / f"{page_name}.md").read_text()


def read_code_blocks(page_name, language):
    """Return the content of each fenced code block in `language`, in page order."""
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, read_page(page_name), re.MULTILINE | re.DOTALL)
