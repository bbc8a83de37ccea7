"""What each game and operation did to its players, and the points that follow from that.

A pool's results are an append-only log. A result is computed once, committed with its batch, and
never recomputed. A player's points are the last value that the log has for them.
"""
