"""What the draws of pairs and of documents have in common."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from analyses.resampling import generator

T = TypeVar("T")


def shuffled(items: Sequence[T], seed: int, *purpose: str | int) -> list[T]:
    return [items[index] for index in generator(seed, *purpose).permutation(len(items))]


def in_turn(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """One item from each group, then a second from each that has one, and so on."""
    remaining = [iter(group) for group in groups]
    while remaining:
        turn, remaining = remaining, []
        for group in turn:
            for item in islice(group, 1):
                remaining.append(group)
                yield item


def unit_names(units: Iterable[Hashable]) -> list[str]:
    """Numbers units by their first appearance.

    Resampling sorts units by name. A file's own names are not sealed, so they must not reach it.
    """
    numbers: dict[Hashable, int] = {}
    return [f"{numbers.setdefault(unit, len(numbers) + 1):06d}" for unit in units]
