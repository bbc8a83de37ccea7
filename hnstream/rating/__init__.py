"""A pool's state, the queries that read it, and `Rater`.

A `Pool` belongs to one thread. Work that is slow enough for another thread is split in two: a
constructor or `prepare_*` function takes a snapshot on the pool's thread, and the object that it
returns reads only that snapshot.
"""
