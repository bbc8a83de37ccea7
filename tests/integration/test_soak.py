"""A short run of the soak benchmark."""

import resource

import pytest

from harness.kafka_server import KafkaServer
from harness.soak import list_injector_types, run_soak

SKIPPED_FAULTS = {"start_second_daemon", "post_to_wrong_daemon", "join_group_with_other_options"}
"""They are slow, leave the soak's pool unchanged, and have their own tests."""


@pytest.mark.skipif(
    not (KafkaServer.is_available() and hasattr(resource, "prlimit")),
    reason="requires Linux and a real Kafka broker",
)
def test_soak_run_passes_with_faults_and_inputs_injected_once(tmp_path):
    faults = [name for name in list_injector_types() if name not in SKIPPED_FAULTS]
    with KafkaServer(tmp_path / "kafka") as kafka:
        result = run_soak(tmp_path, kafka, 1_000, 22_000, faults)
    # Each chunk voids a game. The two decoder failures and the restore each add one.
    assert result.game_count == 22_000 - result.fault_counts.total() + 3
    assert result.result_counts.keys() >= {"corrected", "voided", "adjusted", "merged", "season"}
    assert result.peak_memory_bytes < 2**30
