"""The input format: message schema, limits, decoding and validation."""
