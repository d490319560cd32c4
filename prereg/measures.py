"""What a run will measure, known before it starts, and what it found."""

from dataclasses import dataclass
from typing import Literal

from prereg.canonical import Frozen

Value = bool | int | float | list[int] | None
"""A measure's value. A list is a set of layers; None is undefined, and stands for NaN too."""


@dataclass(frozen=True)
class Measure:
    """A value that rules may read. `low` and `high` bound it, or each of its layers."""

    name: str
    meaning: str
    type: Literal["bool", "int", "float", "layers"] = "float"
    low: float | None = None
    high: float | None = None


class Control(Frozen):
    """A check of correctness made during a run. Verdicts that rest on a failed one are void."""

    analysis: str
    model: str
    name: str
    error: float | None
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.tolerance
