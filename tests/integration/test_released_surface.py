"""The public interface of 0.1.0 must remain a subset of the current one.

stored/surface-0.1.0.json lists the released names. Additions pass; a removal, a rename or a
changed default fails. Help texts, error texts and OpenAPI component names are not compared.
"""

import inspect
import json
import pkgutil
import re
import sys
from collections import defaultdict
from pathlib import Path

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis
from hnstream import BadMessage, Game, Rater, Team
from hnstream.analysis.game_graph import GameGraph
from hnstream.analysis.hbgraphs import HbGraph
from hnstream.analysis.tensors import by_filling
from hnstream.cli import main
from hnstream.client import AsyncRatings, Ratings

SURFACE_PATH = Path(__file__).with_name("stored") / "surface-0.1.0.json"
RELEASED = json.loads(SURFACE_PATH.read_text("utf-8"))

GAMES = [
    make_game(
        make_team("ann", side="red"),
        make_team("bo", side="blue"),
        id=f"game-{day}",
        day=day,
        mode="ctf",
        baseline_win=[0.6, 0.4],
    )
    for day in range(18)
]
MESSAGES = [
    {"op": "season", "name": "season 1", "time": START_TIME + 6 * DAY_SECONDS},
    {"op": "season", "name": "season 2", "time": START_TIME + 12 * DAY_SECONDS},
    *GAMES,
    {"op": "erase", "player": "cy"},
]
"""Enough to create every kind of Redis key and to export every metric."""

NAME_KEYED_FIELDS = {"modes", "seasons", "sides", "two_teams", "many_teams"}
"""JSON objects in Redis whose keys are user-defined names, not field names."""


def find_differences(released, current, path=""):
    """Yield a line for each part of `released` that `current` lacks. Lists compare as sets."""
    if isinstance(released, dict):
        for name, value in released.items():
            if name in current:
                yield from find_differences(value, current[name], f"{path} > {name}")
            else:
                yield f"{path} > {name} is missing"
    elif isinstance(released, list):
        yield from (f"{path} lacks {item!r}" for item in released if item not in current)
    elif released != current:
        yield f"{path} was {released!r} and is now {current!r}"


def assert_is_subset(released, current):
    assert released
    assert list(find_differences(released, current)) == []


def get_command(name):
    return main.get_command(click.Context(main), name)


def describe_parameter(parameter):
    details = parameter.to_info_dict()
    default = details["default"]
    description = {
        "envvar": parameter.envvar,
        "default": str(default) if isinstance(default, Path) else default,
        "choices": list(details["type"].get("choices", ())),
        "optional": not parameter.required,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "is_flag": details.get("is_flag"),
        "value_if_omitted": None if details.get("is_flag") else details.get("flag_value"),
    }
    return {
        name: value
        for name, value in description.items()
        if value is not False and value not in (None, [])
    }


def describe_command(command):
    """Key options by flag and arguments by position, since click's parameter names are internal."""
    parameters = command.get_params(click.Context(command, **main.context_settings))
    arguments = [parameter for parameter in parameters if isinstance(parameter, click.Argument)]
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    return {
        **{f"argument {index}": describe_parameter(item) for index, item in enumerate(arguments)},
        **{
            flag: describe_parameter(option)
            for option in options
            for flag in [*option.opts, *option.secondary_opts]
        },
    }


def describe_commands():
    names = main.list_commands(click.Context(main))
    return {"hnstream": describe_command(main)} | {
        f"hnstream {name}": describe_command(get_command(name)) for name in names
    }


def parse_serve_arguments(*arguments):
    """Return the parameter values that `serve` would run with."""
    return get_command("serve").make_context("serve", [*arguments], click.Context(main)).params


def flatten_schema(schema, components, path="$"):
    """Yield (JSON path, property) pairs. A property is a type, a constant or `optional`."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    for variant in [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        yield from flatten_schema(variant, components, path)
    fields = schema.get("properties", {})
    if operation_names := fields.get("op", {}).get("enum"):
        path += f"(op={operation_names[0]})"
    if "type" in schema:
        yield path, schema["type"]
    for value in schema.get("enum", ()):
        yield path, f"value {json.dumps(value)}"
    if schema.get("default") is not None:
        yield path, f"default {json.dumps(schema['default'])}"
    for name, field in fields.items():
        yield from flatten_schema(field, components, f"{path}.{name}")
        yield f"{path}.{name}", "required" if name in schema.get("required", ()) else "optional"
    for index, item in enumerate(schema.get("prefixItems", ())):
        yield from flatten_schema(item, components, f"{path}[{index}]")
    for keyword, suffix in ("items", "[]"), ("additionalProperties", ".*"):
        if isinstance(schema.get(keyword), dict):
            yield from flatten_schema(schema[keyword], components, path + suffix)


def describe_schema(schema, components, ignored_property=None):
    properties = defaultdict(set)
    for path, value in flatten_schema(schema, components):
        if value != ignored_property:
            properties[path].add(value)
    return {path: sorted(values) for path, values in properties.items()}


def describe_operation(operation, components):
    """A request field may become optional, and a response field may become required."""

    def describe_body(body, ignored_property):
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        return describe_schema(schema, components, ignored_property)

    query = [parameter for parameter in operation["parameters"] if parameter["in"] == "query"]
    query_schema = {
        "properties": {parameter["name"]: parameter["schema"] for parameter in query},
        "required": [parameter["name"] for parameter in query if parameter.get("required")],
    }
    return {
        "operation_id": operation["operationId"],
        "query": describe_schema(query_schema, components, "required"),
        "request": describe_body(operation.get("requestBody", {}), "required"),
        "response": describe_body(operation["responses"]["200"], "optional"),
    }


def describe_routes(daemon):
    """Path parameters are written as `{}`, because their names are not part of a request."""
    document = daemon.get("/openapi.json")
    components = document["components"]["schemas"]
    return {
        f"{method.upper()} {re.sub(r'{\w+}', '{}', path)}": describe_operation(item, components)
        for path, operations in document["paths"].items()
        for method, item in operations.items()
    }


def list_field_paths(value, prefix=""):
    """Return the dotted path of every field of a JSON object, with `*` for user-defined names."""
    paths = set()
    for name, field in value.items():
        paths.add(prefix + name)
        if isinstance(field, dict):
            children = [{"*": x} for x in field.values()] if name in NAME_KEYED_FIELDS else [field]
            for child in children:
                paths.update(list_field_paths(child, f"{prefix}{name}."))
    return sorted(paths)


def describe_redis(redis):
    client = connect_redis(redis)
    meta = client.hgetall("hn:{games}:meta")
    return {
        "key_types": {key: client.type(key) for key in sorted(client.keys())},
        "schema": meta["schema"],
        "state": meta["state"],
        "meta_fields": sorted(meta),
        "rating_fields": list_field_paths(json.loads(client.hget("hn:{games}:ratings", "ann"))),
        "newcomer_fields": list_field_paths(json.loads(meta["newcomer"])),
        "constants_fields": list_field_paths(json.loads(meta["constants"])),
    }


def describe_metrics(daemon):
    metrics = {}
    for family in text_string_to_metric_families(daemon.get("/metrics")):
        for sample in family.samples:
            metric = metrics.setdefault(sample.name, {"type": family.type})
            metric["labels"] = sorted(sample.labels)
            if "reason" in sample.labels:
                metric.setdefault("reasons", []).append(sample.labels["reason"])
    return metrics


def start_daemon_with_games(daemons, *options, **servers):
    daemon = daemons.start(*options, **servers)
    daemon.post_messages(MESSAGES)
    daemon.wait_until_converged(len(GAMES))
    return daemon


def assert_has_attributes(released, instances):
    """`released` and `instances` map the same labels to attribute names and to objects."""
    assert released.keys() == instances.keys()
    current = {
        label: [name for name in names if hasattr(instances[label], name)]
        for label, names in released.items()
    }
    assert_is_subset(released, current)


def get_reader_results(reader):
    """Call the methods that `Rater` and `Ratings` have in common."""
    return {
        "rating": reader.rating("ann"),
        "lobby": reader.lobby(["ann"])["ann"],
        "predict": reader.predict([["ann"], ["bo"]]),
        "balance": reader.balance(["ann", "bo"]),
        "leaderboard": reader.leaderboard()[0],
        "overall": wait_until(reader.overall, "the overall leaderboard")[0],
    }


def test_commands_arguments_and_options():
    assert_is_subset(RELEASED["commands"], describe_commands())


@pytest.mark.parametrize("key", RELEASED["config_keys"])
def test_config_key_and_variable_equal_serve_option(key, tmp_path, monkeypatch):
    value = RELEASED["config_keys"][key]  # An example that differs from the default.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # --decoder appends the working directory.
    Path("example.pem").touch()
    dashed_key = key.replace("_", "-")
    text = str(value[0] if isinstance(value, list) else value)
    expected = parse_serve_arguments(f"--{dashed_key}" + ("" if value is True else f"={text}"))
    assert expected != parse_serve_arguments()

    for spelling in key, dashed_key:
        Path("config.toml").write_text(f"{spelling} = {json.dumps(value)}\n")
        assert parse_serve_arguments("--config=config.toml") == expected
    monkeypatch.setenv(f"HNSTREAM_{key.upper()}", text)
    assert parse_serve_arguments() == expected


def test_http_routes_and_fields(daemons):
    assert_is_subset(RELEASED["http_routes"], describe_routes(daemons.start()))


def test_http_responses_outside_openapi_schemas(daemons):
    daemon, released = start_daemon_with_games(daemons), RELEASED["http_responses"]
    first_rating = json.loads(daemon.get("export/ratings").splitlines()[0])
    current = {
        "get_statuses": {path: daemon.request(path).status for path in released["get_statuses"]},
        "error_fields": list(daemon.request("/v1/pools/unknown").body),
        "exported_rating_fields": list_field_paths(first_rating),
        "settings": list(daemon.get_status()["settings"]),
    }
    assert_is_subset(released, current)


def test_redis_keys_and_fields(daemons, redis):
    start_daemon_with_games(daemons, redis=redis)
    wait_until(
        lambda: connect_redis(redis).exists("hn:{games}:overall"), "hn:{games}:overall", timeout=30
    )
    assert_is_subset(RELEASED["redis"], describe_redis(redis))


def test_redis_fields_of_paper_model(daemons, redis):
    start_daemon_with_games(daemons, "--model=paper", redis=redis)
    assert_is_subset(RELEASED["redis_paper_model"], describe_redis(redis))


def test_metric_names_types_and_labels(daemons, kafka, redis, topic):
    produce_messages(kafka, topic, GAMES)
    daemon = daemons.start(kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(len(GAMES))
    assert_is_subset(RELEASED["metrics"], describe_metrics(daemon))


@pytest.mark.parametrize("name", RELEASED["python_signatures"])
def test_python_signature(name):
    """In `positional`, null is a parameter that the documentation passes but does not name."""
    released = RELEASED["python_signatures"][name]
    function = pkgutil.resolve_name(name)
    signature = inspect.signature(function)
    if next(iter(signature.parameters), None) == "self":
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    positional, defaults = released.get("positional", []), released.get("defaults", {})

    signature.bind(*[parameter for parameter in positional if parameter not in defaults])
    bound_names = signature.bind(*positional).arguments
    for released_name, current_name in zip(positional, bound_names, strict=True):
        assert released_name in (None, current_name)
    for keyword in [*filter(None, positional), *released.get("keywords", [])]:
        signature.bind_partial(**{keyword: None})
    for parameter, expected in defaults.items():
        default = signature.parameters[parameter].default
        assert json.loads(json.dumps(default, default=dict)) == expected, parameter


@pytest.mark.parametrize("method", RELEASED["python_async_methods"])
def test_async_client_method_matches_sync_client(method):
    async_method, sync_method = getattr(AsyncRatings, method), getattr(Ratings, method)
    assert inspect.iscoroutinefunction(async_method)
    async_defaults, sync_defaults = (
        [(name, item.default) for name, item in inspect.signature(function).parameters.items()]
        for function in (async_method, sync_method)
    )
    assert async_defaults == sync_defaults


def test_python_exception_base_classes():
    for name, base_name in RELEASED["python_exceptions"].items():
        assert issubclass(pkgutil.resolve_name(name), pkgutil.resolve_name(base_name)), name


@pytest.mark.parametrize("model", ["live", "paper"])
def test_rater_accepts_released_settings(model):
    settings = RELEASED["python_settings"][model]
    assert_is_subset(settings, Rater(model=model, **settings).settings)


def test_library_attributes():
    rater = Rater()
    predictions = rater.predict_and_add(MESSAGES)
    with pytest.raises(BadMessage) as raised:
        rater.predict_and_add({"id": "no-teams"})
    assert_has_attributes(RELEASED["python_reader_results"], get_reader_results(rater))

    paper_rater = Rater(model="paper")
    paper_rater.add(Game(1, [Team(["ann"], rank=1), Team(["bo"], rank=2)]))
    game_graph, hb_graph = GameGraph.of(paper_rater.pool), HbGraph.from_edges([[0, 1], [1, 2, 2]])
    instances = {
        "Rater": rater,
        "Rater.compare": rater.compare("ann", "bo"),
        "Rater.predict_and_add": predictions[0],
        "Rater.predict_and_add error": raised.value,
        "GameGraph": game_graph,
        "HypernodeGraph": game_graph.graph,
        "HbGraph": hb_graph,
        "HbGraph.diffuse": hb_graph.diffuse(),
        "by_filling": by_filling(hb_graph, "silo"),
    }
    assert_has_attributes(RELEASED["python_attributes"], instances)


def test_client_result_attributes(daemons, redis):
    start_daemon_with_games(daemons, redis=redis)
    assert_has_attributes(RELEASED["python_reader_results"], get_reader_results(Ratings(redis.url)))
