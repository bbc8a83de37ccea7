"""Read games from Kafka, and write them for `hnstream send`."""
