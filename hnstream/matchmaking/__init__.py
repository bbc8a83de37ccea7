"""What a matchmaker computes from published ratings. Only `aggregation` imports NumPy."""
