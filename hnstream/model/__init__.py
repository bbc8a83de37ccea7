"""The numerical model: features, gradient matrix, online update, solve, tuning and compaction.

Nothing here does I/O or reads a clock. Skills are in logits, and docs/model.md gives the overview.
"""
