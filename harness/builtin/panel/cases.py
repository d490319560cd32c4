"""The results of the `caz` analysis, as tables and arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from analyses.caz.metrics import Floats
from harness.analysis import Context
from harness.work.unit import Stored


@dataclass(frozen=True)
class Cases:
    """Some models' results on all concepts."""

    context: Context
    models: Sequence[str]

    def measure(self, model: str, concept: str, name: str) -> Any:
        return self.context.results["caz"].measures[f"{model}.{concept}.{name}"]

    def table(self, name: str) -> Floats:
        """[models, concepts], with NaN where the measure is undefined."""
        concepts = self.context.concepts
        return np.array([[self.measure(m, c, name) for c in concepts] for m in self.models], float)

    def profiles(self, model: str) -> list[Stored]:
        stored: Mapping[str, Stored] = self.context.results["caz"].shared["profiles"][model]
        return [stored[concept] for concept in self.context.concepts]

    def family(self, model: str) -> str:
        sealed = self.context.models[model]
        return sealed.family or sealed.resolved.architecture

    def sizes(self, name: str) -> Floats:
        """A number from each model's checkpoint."""
        checkpoints = (self.context.models[model].resolved for model in self.models)
        return np.array([getattr(checkpoint, name) for checkpoint in checkpoints], float)


def directions(profiles: Sequence[Stored]) -> Floats:
    """[concepts, L, d]"""
    return np.stack([stored["all_pairs"] for stored in profiles])
