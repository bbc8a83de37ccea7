"""Assign parties to teams of given sizes, minimising max(strength) - min(strength).

A team's strength is `scale * (sum of its parties' skill) + offset`. A greedy packing is improved
by swaps and then, for a small lobby, by branch and bound. Limits are counted in steps and not in
seconds, so that a lobby always gets the same teams.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from hnstream.matchmaking.party_packing import find_vacancies

MAX_PLAYERS_FOR_EXACT_SEARCH = 16
_TOLERANCE = 1e-9
_MAX_SWAP_STEPS = 300_000
_MAX_BRANCH_STEPS = 1_000_000  # About a second. The hardest of hundreds of lobbies took 890,000.
_MAX_PARTIES_FOR_PAIR_SWAPS = 20


class Party(NamedTuple):
    """Players who must be on the same team. A single player is a party of size 1."""

    skill: float
    size: int
    roster_index: int


class TeamSlot(NamedTuple):
    """A team to be filled."""

    size: int
    scale: float
    offset: float

    def compute_strength(self, skill: float) -> float:
        return self.scale * skill + self.offset


type Teams = list[list[Party]]
type _Subset = tuple[Party, ...]
type _SubsetList = list[tuple[int, float, _Subset]]
"""Subsets, each after its player count and total skill."""


def partition_parties(parties: Sequence[Party], slots: Sequence[TeamSlot]) -> Teams:
    """Raises ValueError if no way to fit the parties is found."""
    teams = _pack_greedily(parties, slots)
    _improve_by_swaps(teams, slots)
    if sum(slot.size for slot in slots) > MAX_PLAYERS_FOR_EXACT_SEARCH:
        return teams
    return _BranchAndBound(parties, slots, teams).best_teams


def _sum_skill(parties: Sequence[Party]) -> float:
    return sum(party.skill for party in parties)


def _compute_strengths(teams: Teams, slots: Sequence[TeamSlot]) -> list[float]:
    pairs = zip(teams, slots, strict=True)
    return [slot.compute_strength(_sum_skill(team)) for team, slot in pairs]


def _pack_greedily(parties: Sequence[Party], slots: Sequence[TeamSlot]) -> Teams:
    """Assign the largest parties first, each to the weakest team that the packing allows."""
    ordered = sorted(parties, key=lambda party: (-party.size, -party.skill))
    large_sizes = [party.size for party in ordered if party.size > 1]
    vacancies = [slot.size for slot in slots]
    planned_vacancies = iter(find_vacancies(large_sizes, vacancies))
    teams: Teams = [[] for _ in slots]
    strengths = _compute_strengths(teams, slots)
    for party in ordered:
        vacancy = next(planned_vacancies, None) or max(vacancies)
        candidates = [team for team, count in enumerate(vacancies) if count == vacancy]
        team = min(candidates, key=strengths.__getitem__)
        teams[team].append(party)
        vacancies[team] -= party.size
        strengths[team] += slots[team].scale * party.skill
    return teams


def _improve_by_swaps(teams: Teams, slots: Sequence[TeamSlot]) -> None:
    """Bring the strongest or weakest team closer to another, until no swap can."""
    strengths, subsets = _compute_strengths(teams, slots), list(map(_list_subsets, teams))
    step_count = 0
    while step_count < _MAX_SWAP_STEPS:
        order = sorted(range(len(teams)), key=strengths.__getitem__)
        pairs = [(order[-1], low) for low in order[:-1]]
        pairs += [(high, order[0]) for high in order[-2:0:-1]]
        for high, low in pairs:
            # In units of skill: transferring half of this would equalise the two teams.
            mean_scale = (slots[high].scale + slots[low].scale) / 2
            imbalance = (strengths[high] - strengths[low]) / mean_scale
            step_count += len(subsets[high])
            if swap := _find_best_swap(subsets[high], subsets[low], imbalance):
                break
        else:
            return
        for team, removed, added in (high, *swap), (low, *swap[::-1]):
            teams[team] = [party for party in teams[team] if party not in removed] + [*added]
            strengths[team] = slots[team].compute_strength(_sum_skill(teams[team]))
            subsets[team] = _list_subsets(teams[team])
            step_count += len(subsets[team])
        step_count += len(teams) // 4


def _find_best_swap(
    stronger: _SubsetList, weaker: _SubsetList, imbalance: float
) -> tuple[_Subset, _Subset] | None:
    """Return the subsets of equal size whose exchange reduces `imbalance` the most, if any does."""
    best_imbalance, best_swap = imbalance - _TOLERANCE, None
    for size, skill, subset in stronger:
        nearest = bisect_left(weaker, (size, skill - imbalance / 2))
        for other_size, other_skill, other in weaker[max(nearest - 1, 0) : nearest + 1]:
            new_imbalance = abs(imbalance - 2 * (skill - other_skill))
            if other_size == size and new_imbalance < best_imbalance:
                best_imbalance, best_swap = new_imbalance, (subset, other)
    return best_swap


def _list_subsets(team: list[Party]) -> _SubsetList:
    """Return each party and, in a small team, each pair of parties, sorted by size and skill."""
    pairs = combinations(team, 2) if len(team) <= _MAX_PARTIES_FOR_PAIR_SWAPS else ()
    return sorted(
        (sum(party.size for party in subset), _sum_skill(subset), subset)
        for subset in [*combinations(team, 1), *pairs]
    )


class _BranchAndBound:
    """Fills one team at a time, with `initial_teams` as the first bound."""

    def __init__(
        self, parties: Sequence[Party], slots: Sequence[TeamSlot], initial_teams: Teams
    ) -> None:
        strengths = _compute_strengths(initial_teams, slots)
        self.best_teams, self._best_range = initial_teams, max(strengths) - min(strengths)
        self._step_count = 0
        self._searched_ranges: dict[Hashable, list[tuple[float, float]]] = {}
        mean_skill = _sum_skill(parties) / sum(party.size for party in parties)
        # Outliers determine the range, so assigning them first prunes the most.
        ordered = sorted(parties, key=lambda party: -abs(party.skill - mean_skill * party.size))
        self._fill_next_team([], ordered, list(slots), math.inf, -math.inf)

    def _fill_next_team(
        self, teams: Teams, unassigned: list[Party], slots: list[TeamSlot], low: float, high: float
    ) -> None:
        """`low` and `high` are the extreme strengths among the completed `teams`."""
        total_skill, first = _sum_skill(unassigned), unassigned[0]
        if len(slots) == 1:
            strength = slots[0].compute_strength(total_skill)
            self.best_teams = [*teams, unassigned]
            self._best_range = max(high, strength) - min(low, strength)
            return
        # The same parties and slots cannot do better after teams with a wider range.
        key = *(party.roster_index for party in unassigned), *slots
        ranges = self._searched_ranges.setdefault(key, [])
        if any(low <= other_low and other_high <= high for other_low, other_high in ranges):
            return
        ranges.append((low, high))
        for slot in dict.fromkeys(slots):
            other_slots = slots.copy()
            other_slots.remove(slot)
            # The bound: at best, all other teams have the same strength, `equal_strength`.
            offset = sum(other.offset / other.scale for other in other_slots)
            scale = 1 / sum(1 / other.scale for other in other_slots)
            for skill, teammates in _iterate_subsets(unassigned, 1, slot.size - first.size):
                self._step_count += 1
                if self._step_count > _MAX_BRANCH_STEPS:
                    return
                strength = slot.compute_strength(first.skill + skill)
                equal_strength = scale * (total_skill - first.skill - skill + offset)
                new_low, new_high = min(low, strength), max(high, strength)
                bound = max(new_high, equal_strength) - min(new_low, equal_strength)
                if bound < self._best_range - _TOLERANCE:
                    remaining = [party for party in unassigned[1:] if party not in teammates]
                    filled = [*teams, [first, *teammates]]
                    self._fill_next_team(filled, remaining, other_slots, new_low, new_high)


def _iterate_subsets(
    parties: list[Party], start: int, size: int
) -> Iterator[tuple[float, _Subset]]:
    """Yield each subset of `parties[start:]` with exactly `size` players, and its total skill."""
    if size == 0:
        yield 0.0, ()
    for index in range(start, len(parties) if size > 0 else 0):
        party = parties[index]
        for skill, others in _iterate_subsets(parties, index + 1, size - party.size):
            yield skill + party.skill, (party, *others)
