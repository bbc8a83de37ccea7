"""Daemons that share pools through Kafka: group membership, ownership and the changelog."""
