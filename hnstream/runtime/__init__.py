"""One running pool: ingestion, solve scheduling, the outbox, health, statistics and queries.

The event loop owns the pool. A function that runs in a worker thread says that it blocks.
"""
