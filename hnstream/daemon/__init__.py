"""The process: configuration, logging, the lifecycle of pools, and the HTTP server."""
