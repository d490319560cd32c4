"""Computes the units of several models, or of several cases, as one stage."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TypeVar

from harness.analysis import Context
from harness.work.unit import Stored, Unit

Key = TypeVar("Key")


def compute_groups(
    context: Context, title: str, wanted: Mapping[Key, Iterable[Unit]]
) -> dict[Key, list[Stored]]:
    """In one call, so that a cluster works on all groups at the same time."""
    listed = {key: list(some) for key, some in wanted.items()}
    results = iter(context.compute(title, [unit for some in listed.values() for unit in some]))
    return {key: list(islice(results, len(some))) for key, some in listed.items()}
