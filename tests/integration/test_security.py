"""TLS, credentials, tokens and request limits, against real servers that enforce them."""

import asyncio
import subprocess
import time

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from redis import RedisError

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games, write_json_lines
from harness.kafka_client import create_admin_client, create_topic, produce_messages
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.redis_server import RedisServer
from harness.results_topic import read_results_topic
from harness.server import find_free_port
from hnstream.cli.commands.serve import serve_pools
from hnstream.cli.options.kafka import parse_broker
from hnstream.client import Ratings
from hnstream.errors import FatalError
from hnstream.kafka.producer import TopicProducer

PASSWORD = "s3cret-pw"
WRONG_PASSWORD = f"wrong-{PASSWORD}"
SASL_SESSION_SECONDS = 3
REDIS_ACL_RULES = "~hn:* +@read +@write +@transaction +@connection -@dangerous"


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    """Contains a private CA, its certificate for 127.0.0.1, and a keystore with that and its key.

    The CA has no key usage extension, so Python's default TLS context refuses it.
    """
    directory = tmp_path_factory.mktemp("tls")
    for arguments in (
        "-subj /CN=ca -keyout ca-key.pem -out ca.pem",
        "-subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem "
        "-addext subjectAltName=IP:127.0.0.1",
    ):
        command = f"openssl req -new -x509 -newkey rsa:2048 -nodes -days 2 {arguments}".split()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    (directory / "keystore.pem").write_text(
        (directory / "key.pem").read_text() + (directory / "cert.pem").read_text()
    )
    return directory


@pytest.fixture(scope="module")
def secure_kafka(tls_directory, tmp_path_factory):
    """A broker with SSL and SASL_SSL listeners. `ann` is a superuser, and `bo` has no ACLs."""
    if not KafkaServer.is_available():
        pytest.skip("the mock broker does not support TLS or SASL")
    format_login = "org.apache.kafka.common.security.{}LoginModule required {};".format
    format_jaas_key = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    plain_users = f'user_ann="{PASSWORD}" user_bo="{PASSWORD}"'
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=test;User:ann",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls_directory / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tls_directory / "ca.pem",
        "connections.max.reauth.ms": 1000 * SASL_SESSION_SECONDS,
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        format_jaas_key("plain"): format_login("plain.Plain", plain_users),
        format_jaas_key("scram-sha-256"): format_login("scram.Scram", ""),
        format_jaas_key("scram-sha-512"): format_login("scram.Scram", ""),
    }
    scram_options = [
        f"--add-scram=SCRAM-SHA-{bits}=[name=ann,password={PASSWORD}]" for bits in (256, 512)
    ]
    directory = tmp_path_factory.mktemp("kafka")
    with KafkaServer(directory, ["SSL", "SASL_SSL"], properties, scram_options) as broker:
        yield broker


def build_kafka_options(broker, tls_directory, mechanism, username="ann", password=PASSWORD):
    """Return options for SASL over TLS, or for mutual TLS if `mechanism` is `None`."""
    port = broker.ports["SASL_SSL" if mechanism else "SSL"]
    options = [f"--kafka=127.0.0.1:{port}", f"--kafka-ca-file={tls_directory / 'ca.pem'}"]
    if not mechanism:
        return [
            *options,
            f"--kafka-cert-file={tls_directory / 'cert.pem'}",
            f"--kafka-key-file={tls_directory / 'key.pem'}",
        ]
    credentials = [f"--kafka-username={username}", f"--kafka-password={password}"]
    return [*options, *credentials, f"--kafka-sasl-mechanism={mechanism}"]


def parse_kafka_options(options):
    return parse_broker(serve_pools.make_context("serve", options).params)


def collect_diagnostics(daemon):
    """Return the log, pool status, readiness and metrics of `daemon` as one string."""
    return daemon.read_log() + str([daemon.request(path) for path in ("", "/readyz", "/metrics")])


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_kafka_connection_with_tls_and_sasl(
    daemons, secure_kafka, tls_directory, topic, tmp_path, mechanism
):
    options = build_kafka_options(secure_kafka, tls_directory, mechanism)
    games_path = write_json_lines(tmp_path / "games", simulate_games(20, 50))
    run_hnstream("send", games_path, "--topic", topic, *options)
    daemon = daemons.start(*options, f"--topic={topic}=games")
    daemon.wait_until_converged(50)
    assert PASSWORD not in collect_diagnostics(daemon)


def test_kafka_certificate_must_match_the_host_name(secure_kafka, tls_directory, topic):
    options = build_kafka_options(secure_kafka, tls_directory, None)
    broker = parse_kafka_options([*options, f"--kafka=localhost:{secure_kafka.ports['SSL']}"])

    async def connect():
        async with TopicProducer(broker, topic):
            pass

    with pytest.raises(FatalError, match="Hostname mismatch"):
        asyncio.run(connect())


def test_no_request_fails_when_a_sasl_session_expires(secure_kafka, tls_directory):
    broker = parse_kafka_options(build_kafka_options(secure_kafka, tls_directory, "SCRAM-SHA-256"))

    async def list_brokers_until_expiry():
        admin = AIOKafkaAdminClient(**broker.build_client_options())  # It retries nothing.
        await admin.start()
        broker_counts, end_time = set(), time.monotonic() + 1.5 * SASL_SESSION_SECONDS
        while time.monotonic() < end_time:
            broker_counts.add(len((await admin.describe_cluster())["brokers"]))
            await asyncio.sleep(0.05)
        await admin.close()
        return broker_counts

    assert asyncio.run(list_brokers_until_expiry()) == {1}


def test_daemon_requires_only_topic_read_permission(
    daemons, secure_kafka, tls_directory, topic, tmp_path
):
    produce_messages(secure_kafka, topic, simulate_games(20, 50))
    resource = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL
    read_acl = AclBinding(*resource, "User:bo", "*", AclOperation.READ, AclPermissionType.ALLOW)
    admin = create_admin_client(secure_kafka)
    admin.create_acls([read_acl])[read_acl].result()
    options = build_kafka_options(secure_kafka, tls_directory, "PLAIN", username="bo")
    daemons.start(*options, f"--topic={topic}=games").wait_until_converged(50)

    games_path = write_json_lines(tmp_path / "games", [make_game("a", "b")])
    result = run_hnstream("send", games_path, "--topic", topic, *options, exit_code=1)
    assert "Authoriz" in result.stderr


def test_results_topic_works_once_the_documented_permissions_are_granted(
    daemons, secure_kafka, tls_directory, topic
):
    def grant_permissions(resource_type, name, pattern_type, *operations):
        acls = [
            AclBinding(resource_type, name, pattern_type, "User:bo", "*", operation, allow)
            for operation in operations
        ]
        for future in admin.create_acls(acls).values():
            future.result()

    def get_sink_status():
        return daemon.get_status()["results_topic"]

    admin, allow = create_admin_client(secure_kafka), AclPermissionType.ALLOW
    create_topic(secure_kafka, topic)
    options = build_kafka_options(secure_kafka, tls_directory, "PLAIN", username="bo")
    daemon = daemons.start(*options, "--no-topic", f"--results-topic={topic}")
    daemon.post_messages(make_game("a", "b"))
    wait_until(lambda: "TransactionalIdAuthorization" in get_sink_status()["error"], "an error")
    assert daemon.is_ready()
    write, read = AclOperation.WRITE, AclOperation.READ  # Each implies DESCRIBE.
    grant_permissions(ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, write, read)
    grant_permissions(
        ResourceType.TRANSACTIONAL_ID, f"{topic}.", ResourcePatternType.PREFIXED, write
    )
    expected_status = {"topic": topic, "lag": 0, "error": None}
    wait_until(lambda: get_sink_status() == expected_status, "the result to be sent")
    daemon.stop()
    daemon.start()
    wait_until(lambda: get_sink_status() == expected_status, "the topic to be read")
    assert len(read_results_topic(secure_kafka, topic)) == 1


@pytest.mark.parametrize(
    ("mechanism", "misconfiguration", "expected_error"),
    [
        ("PLAIN", "wrong_password", "Authentication failed"),
        ("SCRAM-SHA-512", "wrong_password", "Authentication failed"),
        ("PLAIN", "no_ca_file", "certificate verify failed"),
    ],
)
def test_kafka_handshake_error_is_reported_without_password(
    daemons, secure_kafka, tls_directory, mechanism, misconfiguration, expected_error
):
    password = WRONG_PASSWORD if misconfiguration == "wrong_password" else PASSWORD
    options = build_kafka_options(secure_kafka, tls_directory, mechanism, password=password)
    if misconfiguration == "no_ca_file":
        # TLS stays enabled, because --kafka-password implies it.
        options = [option for option in options if not option.startswith("--kafka-ca-file")]
    daemon = daemons.create(*options)
    daemon.spawn()
    daemon.wait_for_readiness_error(expected_error, timeout=30)
    assert PASSWORD not in collect_diagnostics(daemon)


@pytest.mark.parametrize(
    ("options", "expected_protocol"),
    [
        ("", "PLAINTEXT"),
        ("--kafka-tls", "SSL"),
        ("--kafka-username=ann --kafka-password=secret", "SASL_SSL"),
        ("--kafka-username=ann --kafka-password=secret --no-kafka-tls", "SASL_PLAINTEXT"),
    ],
)
def test_kafka_password_enables_tls_unless_explicitly_disabled(options, expected_protocol):
    client_options = parse_kafka_options(
        ["--kafka=127.0.0.1:1", *options.split()]
    ).build_client_options()
    assert client_options["security_protocol"] == expected_protocol


def test_redis_connection_with_tls_and_acl(daemons, tls_directory, tmp_path):
    port = find_free_port()
    certificate_path, key_path = str(tls_directory / "cert.pem"), str(tls_directory / "key.pem")
    options = [
        *("--tls-port", str(port), "--tls-cert-file", certificate_path, "--tls-key-file", key_path),
        *("--tls-auth-clients", "no", "--user", "default", "off"),
        *("--user", "rater", "on", f">{PASSWORD}", *REDIS_ACL_RULES.split()),
    ]

    def build_url(password, host="127.0.0.1"):
        return f"rediss://rater:{password}@{host}:{port}?ssl_ca_certs={tls_directory / 'ca.pem'}"

    with RedisServer(tmp_path / "redis", *options):
        daemon = daemons.start("--redis", build_url(PASSWORD))
        daemon.post_messages(
            [*simulate_games(20, 50), {"op": "season", "name": "two"}, {"op": "erase", "player": 1}]
        )
        daemon.wait_until_converged(50)
        assert Ratings(build_url(PASSWORD)).redis.hlen("hn:{games}:ratings") == 19
        for url in build_url(PASSWORD, "localhost"), build_url(PASSWORD).partition("?")[0]:
            with pytest.raises(RedisError, match="certificate verify failed"):
                Ratings(url).rating("a")
        assert PASSWORD not in collect_diagnostics(daemon)

        unauthorized = daemons.create("--redis", build_url(WRONG_PASSWORD), name="unauthorized")
        unauthorized.spawn()
        unauthorized.wait_for_readiness_error("invalid username-password")
        assert PASSWORD not in collect_diagnostics(unauthorized)


def test_read_and_write_tokens_grant_separate_permissions(daemons):
    daemon = daemons.start("--read-token=reader-1", "--write-token=writer-1")

    def get_status_codes(token):
        """Return the HTTP status of a write, a GET read and a POST read made with `token`."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        requests = [
            ("games", make_game("private-id", "b")),
            ("", None),
            ("predict", {"teams": [["a"], ["b"]]}),
        ]
        return [daemon.request(path, body, headers).status for path, body in requests]

    for invalid_token in None, "guess", "é":
        assert get_status_codes(invalid_token) == [401, 401, 401]
    assert get_status_codes("reader-1") == [403, 200, 200]
    assert get_status_codes("writer-1") == [200, 200, 200]
    for path in "/healthz", "/readyz", "/metrics":
        response = daemon.request(path)
        assert response.status == 200
        assert "private-id" not in response.body
    assert "private-id" not in daemon.read_log()
    assert "er-1" not in daemon.read_log()  # The common suffix of both tokens.
    result = run_hnstream("ban", "b", "--url", daemon.url, "--token=reader-1", exit_code=1)
    assert "403" in result.stderr


def test_foreign_origin_or_host_header_is_forbidden(daemons):
    daemon = daemons.start()
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Host": "other.example"},
    ):
        assert daemon.request("games", make_game("a", "b"), headers).status == 403
        assert daemon.request("", headers=headers).status == 403
    assert daemon.request("", headers={"Origin": daemon.url}).body["games"] == 0


def test_pool_count_and_body_size_are_limited(daemons):
    daemon = daemons.start()
    responses = [
        daemon.request(f"/v1/pools/p{index}/games", make_game("a", "b")) for index in range(256)
    ]
    assert [response.status for response in responses] == [200] * 255 + [400]
    assert "at most 256 pools" in responses[-1].body["error"]
    assert daemon.request("games", b" " * (64 * 2**20 + 1)).status == 413
