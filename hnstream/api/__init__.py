"""The HTTP interface: routes, authentication, OpenAPI, metrics, the dashboard and a client."""
