"""Builds operations on players."""


def make_operation(op, player, **fields):
    return {"op": op, "player": player, **fields}


def make_merge(player, into, **fields):
    return make_operation("merge", player, into=into, **fields)


def make_unmerge(player, **fields):
    return make_operation("unmerge", player, **fields)


def count_outcomes(result):
    """Return the accepted, duplicate and rejected counts of an `AdmissionResult`."""
    return result.accepted_count, result.duplicate_count, len(result.rejected)
