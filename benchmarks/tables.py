"""Timing helpers for the benchmarks, and Markdown output for the documentation."""

import time

import numpy as np


def measure_seconds(task):
    """Call `task` once, and return the elapsed time."""
    start_time = time.perf_counter()
    task()
    return time.perf_counter() - start_time


def measure_alternately(rounds):
    """Call the tasks of each round in order, and return the seconds as an array by [round, task].

    Each of `rounds` has one callable per system under comparison. Alternating between the systems
    makes a change in the machine's speed affect all of them equally.
    """
    return np.array([[measure_seconds(task) for task in tasks] for tasks in rounds])


def measure_median_seconds(round_count, *tasks):
    """Call `tasks` alternately, `round_count` times each, and return each one's median seconds."""
    return np.median(measure_alternately([tasks] * round_count), axis=0).tolist()


def print_table(header, rows):
    """Print a Markdown table. A float is formatted with four decimal places."""
    for row in header, ["---"] * len(header), *rows:
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
    print(flush=True)
