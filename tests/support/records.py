"""Random record arrays, and their exact comparison."""

import numpy as np


def make_random_records(random, dtype, count):
    """Each column is all zero, or has random values in a random number of its low bytes."""
    records = np.zeros(count, dtype)
    matrix = records.view(np.uint8).reshape(count, dtype.itemsize)
    for column_dtype, offset in dtype.fields.values():
        size = random.choice([0, column_dtype.itemsize, random.integers(column_dtype.itemsize)])
        limit = 2 if column_dtype.kind == "b" else 256
        matrix[:, offset : offset + size] = random.integers(0, limit, (count, size))
    return records


def assert_same_arrays(actual, expected):
    """Compare two sequences, and the record arrays in them bit for bit."""
    for actual_value, expected_value in zip(actual, expected, strict=True):
        if isinstance(expected_value, np.ndarray):
            assert actual_value.dtype == expected_value.dtype
            for name in expected_value.dtype.names:
                assert actual_value[name].tobytes() == expected_value[name].tobytes(), name
        else:
            assert actual_value == expected_value
