"""Rate a file without a daemon."""

import pickle
import tempfile
from collections.abc import Callable

from hnstream.analysis.evaluation import Evaluation
from hnstream.analysis.statistics_report import remove_statistics, uses_statistics
from hnstream.cli.input_file import InputFile
from hnstream.messages.decoding import decode_each, decode_message
from hnstream.rating.options import PoolOptions


def ingest_file(
    input_file: InputFile,
    options: PoolOptions,
    on_chunk: Callable[[list[bytes]], object] | None = None,
) -> Evaluation:
    """`on_chunk` gets the JSON of each chunk's accepted records."""
    evaluation = Evaluation(options)
    for chunk in input_file.read_chunks():
        messages = decode_each(decode_message, [record.value for record in chunk])
        errors = dict(evaluation.ingest_messages(messages))
        for index, error in errors.items():
            input_file.reject_record(chunk[index], error)
        if on_chunk:
            on_chunk([record.value for index, record in enumerate(chunk) if index not in errors])
    if count := evaluation.duplicate_count:
        input_file.print_notice(
            f"{count:,} records are duplicates of earlier ones, and are ignored"
        )
    for field, count in evaluation.ignored_fields.items():
        input_file.print_notice(
            f"{count:,} records are rated without their `{field}`, which is invalid or past a limit"
        )
    return evaluation


def ingest_with_ablation(
    input_file: InputFile, options: PoolOptions
) -> tuple[Evaluation, Evaluation | None]:
    """Like `ingest_file`. If the games have statistics, also rate them without those.

    The records are spooled to a temporary file, because standard input cannot be read twice.
    """
    with tempfile.TemporaryFile() as spool:
        evaluation = ingest_file(input_file, options, lambda chunk: pickle.dump(chunk, spool))
        if not uses_statistics(evaluation):
            return evaluation, None
        ablated = Evaluation(options)
        spool.seek(0)
        while spool.peek(1):
            messages = decode_each(decode_message, pickle.load(spool))
            for message in messages:
                remove_statistics(message)
            ablated.ingest_messages(messages)
        return evaluation, ablated
