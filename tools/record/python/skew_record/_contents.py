"""What the device's memory holds: true values, made-up ones, or so far only a recipe for them.

A large result is never written, so that it touches no page. It gets a recipe, which is carried out for whatever part
of it a later op needs. Memory with no entry holds true values. Entries outlive their tensors, since every new tensor
replaces those of its own bytes.
"""

from __future__ import annotations

from _thread import RLock  # type: ignore[attr-defined]
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    kind: str  # see _made_up.py
    value: Any = 0
    seed: int = 0
    origin: int = 0  # the address of the result's first byte
    made_up: bool = True  # a large tensor of ones is not
    drawn: bool = False  # it has been carried out, and stays so that later ops get the same seeds as earlier ones

    def seed_at(self, address: int) -> int:
        """A part of a result has a seed of its own, which is the same wherever the result lies."""
        return self.seed if address == self.origin else hash((self.seed, address - self.origin))


# Values in memory that were computed from made-up ones.
WRITTEN = Recipe("written", drawn=True)

Span = tuple[int, int, Recipe]


class Contents:
    """Disjoint ranges of addresses, in rising order."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._recipes: list[Recipe] = []
        self._lock = RLock()

    def within(self, start: int, end: int) -> list[Span]:
        """The entries for these bytes, cut to them."""
        with self._lock:
            first, last = bisect_right(self._ends, start), bisect_left(self._starts, end)
            if first >= last or start >= end:
                return []
            if self._starts[first] <= start and end <= self._ends[first]:
                return [(start, end, self._recipes[first])]
            return [
                (max(self._starts[i], start), min(self._ends[i], end), self._recipes[i]) for i in range(first, last)
            ]

    def set(self, start: int, end: int, recipe: Recipe | None) -> None:
        """With no recipe, the bytes hold true values."""
        with self._lock:
            first, last = bisect_right(self._ends, start), bisect_left(self._starts, end)
            if start >= end or (first >= last and recipe is None):
                return
            if recipe and last == first + 1 and self._starts[first] == start and self._ends[first] == end:
                self._recipes[first] = recipe  # as when an allocator hands out the same block again
                return
            spans = [(start, end, recipe)] if recipe else []
            if first < last and self._starts[first] < start:
                spans.insert(0, (self._starts[first], start, self._recipes[first]))
            if first < last and self._ends[last - 1] > end:
                spans.append((end, self._ends[last - 1], self._recipes[last - 1]))
            columns = tuple(zip(*spans)) or ((), (), ())
            self._starts[first:last], self._ends[first:last], self._recipes[first:last] = columns


CONTENTS = Contents()
