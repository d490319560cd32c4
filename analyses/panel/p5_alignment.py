"""P5: is the alignment between models matched by depth?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analyses.panel.inference import Draws, crossed_interval, monte_carlo_p
from analyses.panel.procrustes import Aligned


@dataclass(frozen=True)
class Alignment:
    pairs: int
    delta: float = np.nan
    low: float = np.nan
    high: float = np.nan
    positive: float = np.nan
    shuffled_layers: float = np.nan
    p_layers: float = np.nan
    shuffled_concepts: float = np.nan
    p_concepts: float = np.nan


def alignment(pairs: Sequence[Aligned], draws: Draws) -> Alignment:
    """Pools unordered pairs of models. The fit alone makes Δ positive: only the nulls test it."""
    deltas = np.array([pair.delta for pair in pairs])
    if not pairs or np.isnan(deltas).any():
        return Alignment(len(pairs))
    delta = float(deltas.mean())
    layer_null = np.mean([pair.layer_null for pair in pairs], axis=0)
    concept_null = np.mean([pair.concept_null for pair in pairs], axis=0)
    low, high = crossed_interval([deltas], np.mean, draws, "alignment")
    return Alignment(
        pairs=len(pairs),
        delta=delta,
        low=low,
        high=high,
        positive=float(np.mean(deltas > 0)),
        shuffled_layers=float(layer_null.mean()),
        p_layers=float(np.max([monte_carlo_p(delta, side, draws.level) for side in layer_null.T])),
        shuffled_concepts=float(concept_null.mean()),
        p_concepts=monte_carlo_p(delta, concept_null, draws.level),
    )
