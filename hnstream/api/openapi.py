"""Generate the OpenAPI description from the routes and the types that they use."""

import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from aiohttp import web


class _Endpoint(NamedTuple):
    operation_id: str
    response: Any
    body: Any
    query: Any


_ENDPOINTS: dict[object, _Endpoint] = {}


def document_route[F: Callable[..., Any]](
    operation_id: str, response: Any = None, body: Any = None, query: Any = None
) -> Callable[[F], F]:
    """Add a handler to the description, with its docstring as the summary.

    Generated clients depend on `operation_id`, so it never changes. If `body` is a tuple of types,
    the body is any one of them or an array of them.
    """

    def register_handler(handler: F) -> F:
        _ENDPOINTS[handler] = _Endpoint(operation_id, response, body, query)
        return handler

    return register_handler


def build_description(routes: Iterable[web.AbstractRouteDef]) -> dict[str, Any]:
    builder, paths = _OperationBuilder(), dict[str, Any]()
    for route in routes:
        if isinstance(route, web.RouteDef) and (endpoint := _ENDPOINTS.get(route.handler)):
            path, summary = re.sub(r":[^}]*}", "}", route.path), route.handler.__doc__ or ""
            operation = builder.build_operation(path, " ".join(summary.split()), endpoint)
            paths.setdefault(path, {})[route.method.lower()] = operation
    # Every response has it. Only in a message may a team of bots omit the empty array.
    builder.components["Team"]["required"] = ["players"]
    security_schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "hnstream", "version": version("hnstream")},
        "paths": paths,
        "components": {"schemas": builder.components, "securitySchemes": security_schemes},
    }


class _OperationBuilder:
    """Collects in `components` the schemas that its operations refer to."""

    def __init__(self) -> None:
        self.components: dict[str, Any] = {}

    def build_operation(self, path: str, summary: str, endpoint: _Endpoint) -> dict[str, Any]:
        parameters = [
            self._build_parameter(name, "path", True, str) for name in re.findall(r"{(\w+)}", path)
        ]
        for field in msgspec.structs.fields(endpoint.query) if endpoint.query else ():
            parameters.append(
                self._build_parameter(field.name, "query", field.required, field.type)
            )
        operation: dict[str, Any] = {
            "operationId": endpoint.operation_id,
            "summary": summary,
            "parameters": parameters,
            "security": [{}, {"token": []}] if path.startswith("/v1/") else [],
            "responses": {
                "200": {"description": "Success.", **self._build_content(endpoint.response)},
                "default": {"description": 'An error. Under /v1, its body is `{"error": "..."}`.'},
            },
        }
        if endpoint.body:
            operation["requestBody"] = {"required": True, **self._build_content(endpoint.body)}
        return operation

    def _build_parameter(self, name: str, location: str, required: bool, type_: Any) -> object:
        return {
            "name": name,
            "in": location,
            "required": required,
            "schema": self._build_schema(type_),
        }

    def _build_content(self, type_: Any) -> dict[str, Any]:
        if not type_:
            return {}
        return {"content": {"application/json": {"schema": self._build_schema(type_)}}}

    def _build_schema(self, type_: Any) -> Any:
        if isinstance(type_, tuple):
            variants = list(map(self._build_schema, type_))
            return {"anyOf": [*variants, {"type": "array", "items": {"anyOf": variants}}]}
        [schema], components = msgspec.json.schema_components(
            [type_], ref_template="#/components/schemas/{name}"
        )
        self.components.update(components)
        return schema
