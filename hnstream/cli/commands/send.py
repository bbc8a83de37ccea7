from typing import Any

import click

from hnstream.cli.delivery import deliver_file, destination_options
from hnstream.cli.input_file import InputFile, pass_input_file


@click.command("send")
@destination_options
@pass_input_file
def send_file(input_file: InputFile, **options: Any) -> None:
    """Send the messages in FILE to --kafka or to a daemon's --url.

    Sending a game twice is safe: the duplicate is ignored.
    """
    deliver_file(input_file, options)
