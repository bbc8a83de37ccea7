"""Checks of the files in `deploy/` that need neither Docker nor Kubernetes."""

import json
import os
import re
import subprocess
from functools import partial

import pytest
import yaml

from harness.cli import run_hnstream
from harness.executables import find_executable
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.prometheus_server import PrometheusServer
from hnstream.cli import main
from tests.support.paths import REPOSITORY_ROOT
from tests.support.team_details import make_detailed_games

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
DEPLOY_TEXT = "\n".join(path.read_text() for path in DEPLOY_DIRECTORY.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yaml", "test rules alerts.test.yaml"]
)
def test_prometheus_configuration_passes_promtool(arguments):
    command = [find_executable("promtool"), *arguments.split()]
    result = subprocess.run(command, cwd=DEPLOY_DIRECTORY, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_referenced_metrics_exist_and_grafana_panels_have_data(
    daemons, kafka, redis, topic, tmp_path
):
    produce_messages(kafka, topic, make_detailed_games(100))
    daemon = daemons.start("--results-topic={pool}-results", kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(100)
    referenced_metrics = set(re.findall(r"\bhnstream_\w+", DEPLOY_TEXT))
    exported_metrics = set(re.findall(r"^hnstream_\w+", daemon.get("/metrics"), re.MULTILINE))
    assert referenced_metrics
    assert referenced_metrics <= exported_metrics
    panels = json.loads((DEPLOY_DIRECTORY / "grafana" / "dashboard.json").read_text())["panels"]
    with PrometheusServer(tmp_path / "prometheus", daemon.address) as prometheus:
        for target in (target for panel in panels for target in panel["targets"]):
            query = target["expr"].replace("$pool", topic)
            wait_until(partial(prometheus.run_query, query), f"a result for {query}", timeout=30)


def test_referenced_environment_variables_map_to_options():
    supported = {option.envvar for command in main.commands.values() for option in command.params}
    referenced = set(re.findall(r"\bHNSTREAM_[A-Z_]+", DEPLOY_TEXT))
    assert referenced
    assert referenced <= supported


def test_compose_mounts_existing_files_and_publishes_only_loopback_ports():
    compose = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())
    for service in compose["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        sources = [volume.partition(":")[0] for volume in service.get("volumes", [])]
        assert all((DEPLOY_DIRECTORY / path).is_file() for path in sources if path.startswith("./"))


def test_kubernetes_probes_require_no_token(daemons):
    _, stateful_set, _ = yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())
    [container] = stateful_set["spec"]["template"]["spec"]["containers"]
    daemon = daemons.start("--write-token=x")
    for probe in "livenessProbe", "readinessProbe":
        assert daemon.request(container[probe]["httpGet"]["path"]).status == 200


def test_kubernetes_pod_meets_the_restricted_security_standard():
    _, stateful_set, _ = yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())
    pod = stateful_set["spec"]["template"]["spec"]
    [container] = pod["containers"]
    expected = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    context = pod["securityContext"] | container["securityContext"]
    assert {name: context.get(name) for name in expected} == expected


def test_systemd_unit_allows_enough_descriptors_for_256_pools():
    unit = (DEPLOY_DIRECTORY / "hnstream.service").read_text()
    assert int(re.search(r"^LimitNOFILE=(\d+)$", unit, re.MULTILINE)[1]) >= 256 * 16


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_restore_as_root_gives_files_to_the_owner_of_the_data_directory(tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    os.chown(data_directory, 61_234, 61_235)
    (data_directory / "unrelated").touch()
    backup_directory = REPOSITORY_ROOT / "tests/integration/stored/format-1/backup"
    run_hnstream("restore", backup_directory, "--data-dir", data_directory)
    owners = {path.name: path.stat()[4:6] for path in data_directory.iterdir()}
    assert owners.pop("unrelated")[0] == 0
    assert "games.journal" in owners
    assert set(owners.values()) == {(61_234, 61_235)}
