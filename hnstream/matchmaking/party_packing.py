"""Fit parties into teams by size alone. This is bin packing, so the search has a step limit."""

from collections import Counter
from collections.abc import Sequence

_MAX_STEPS = 100_000


def find_vacancies(party_sizes: Sequence[int], team_sizes: Sequence[int]) -> list[int]:
    """For each party in turn, return how many vacancies the team that it joins must have.

    `party_sizes` are in descending order. Raises ValueError if no packing is found.
    """
    sizes = " and ".join(map(str, sorted(set(team_sizes))))
    description = f"{len(team_sizes)} teams of {sizes}"
    # Spreading the parties gives the best balance, and filling teams in turn the tightest fit.
    for prefers_emptiest in True, False:
        search = _PackingSearch(party_sizes, team_sizes, prefers_emptiest)
        if search.assign_from(0):
            return search.vacancies
        if search.step_count <= _MAX_STEPS:
            raise ValueError(f"the parties do not fit into {description}")
    raise ValueError(f"no way to fit the parties into {description} was found within the limit")


class _PackingSearch:
    """Backtracking in which teams with equally many vacancies are interchangeable."""

    def __init__(
        self, party_sizes: Sequence[int], team_sizes: Sequence[int], prefers_emptiest: bool
    ) -> None:
        self.vacancies: list[int] = []
        self.step_count = 0
        self._party_sizes, self._prefers_emptiest = party_sizes, prefers_emptiest
        self._team_counts = Counter(team_sizes)
        """By the number of vacancies."""
        self._spare_count = sum(team_sizes) - sum(party_sizes)
        self._failed_states: set[tuple[tuple[int, int], ...]] = set()
        # Bit n of `_subset_sums[i]` is set if some of the parties from index i have n players.
        self._subset_sums = [1] * (len(party_sizes) + 1)
        for index, size in reversed(list(enumerate(party_sizes))):
            later_sums = self._subset_sums[index + 1]
            self._subset_sums[index] = later_sums | later_sums << size

    def assign_from(self, index: int) -> bool:
        if index == len(self._party_sizes):
            return True
        state = tuple(sorted(self._team_counts.items(), reverse=self._prefers_emptiest))
        self.step_count += len(self._team_counts)
        if state in self._failed_states or self._count_unfillable(state, index) > self._spare_count:
            return False
        size = self._party_sizes[index]
        for vacancy, _ in state:
            if vacancy >= size and self.step_count <= _MAX_STEPS:
                self._move_team(vacancy, vacancy - size)
                self.vacancies.append(vacancy)
                if self.assign_from(index + 1):
                    return True
                self._move_team(vacancy - size, self.vacancies.pop())
        self._failed_states.add(state)
        return False

    def _count_unfillable(self, state: tuple[tuple[int, int], ...], index: int) -> int:
        """Return a lower bound on the vacancies that the parties from `index` must leave."""
        sums = self._subset_sums[index]
        return sum(
            team_count * (vacancy + 1 - (sums & ((2 << vacancy) - 1)).bit_length())
            for vacancy, team_count in state
        )

    def _move_team(self, old_vacancy: int, new_vacancy: int) -> None:
        self._team_counts[old_vacancy] -= 1
        self._team_counts[new_vacancy] += 1
        if not self._team_counts[old_vacancy]:
            del self._team_counts[old_vacancy]
