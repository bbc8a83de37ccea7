"""The games and operations that a pool has accepted, and the rules for accepting more.

Three kinds of identifier are used here and in every layer above:

- An **id** (`game_id`, `player_id`) is the string that a message gave.
- A **number** is assigned in order of arrival and never changes. A bare `player`, `mode` or `side`
  is such a number. Each revision of a game has its own game number.
- An **index** is a position in the in-memory arrays. Compaction shifts indexes.
"""
