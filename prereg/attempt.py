"""What one attempt at a plan leaves in the record."""

from typing import Literal

from pydantic import JsonValue

from prereg.canonical import Frozen
from prereg.measures import Control, Value


class Environment(Frozen):
    """Where something ran. It is reported, and never blocks a run."""

    versions: dict[str, str]
    hardware: dict[str, str]


class Findings(Frozen):
    """One analysis's results besides its measures: enough to draw its part of the report."""

    curves: dict[str, list[float | None]] = {}
    """Values at layers 1 to L, under dotted names that start with the model's key."""
    tables: dict[str, list[dict[str, str | Value]]] = {}
    details: dict[str, JsonValue] = {}
    """Whatever else its figures need, such as a matrix or a histogram."""
    checksums: dict[str, str] = {}
    """SHA-256 of the results that are too large for the record."""


class Results(Frozen):
    format: Literal[1] = 1
    measures: dict[str, Value]
    controls: list[Control] = []
    findings: dict[str, Findings] = {}
    """By analysis."""
