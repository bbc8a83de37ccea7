"""Offline analysis of a history: evaluation, reference systems and the two papers' algorithms."""
