"""Whole-history skill ratings for multiplayer games."""

from hnstream.messages.custom_decoder import RetryableError
from hnstream.messages.schema import BadMessage, Game, Team

# Importing Numba takes most of a second, and a matchmaker does not need it.
lazy from hnstream.rating.rater import Rater

__all__ = ["BadMessage", "Game", "Rater", "RetryableError", "Team"]
