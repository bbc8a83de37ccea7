"""Union-find over an array of parents, which starts as `np.arange(n)`."""

from hnstream.arrays import Array
from hnstream.jit import inline_kernel


@inline_kernel
def merge_sets(parents: Array, first: int, second: int) -> None:
    first, second = _find_root(parents, first), _find_root(parents, second)
    parents[max(first, second)] = min(first, second)


@inline_kernel
def flatten_sets(parents: Array) -> None:
    """Make each element's parent the root of its set."""
    for element in range(len(parents)):
        parents[element] = _find_root(parents, element)


@inline_kernel
def _find_root(parents: Array, element: int) -> int:
    while parents[element] != element:
        parents[element] = parents[parents[element]]
        element = parents[element]
    return element
