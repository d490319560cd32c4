"""P3: do more abstract concepts have wider zones?"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import rankdata

from analyses.caz.metrics import Floats
from analyses.panel.inference import Draws, concept_means, pearson, permutation_p


@dataclass(frozen=True)
class Abstraction:
    concepts: int
    rho: float = np.nan
    p: float = np.nan


def abstraction(widths: Floats, ranks: Floats, draws: Draws) -> Abstraction:
    """Spearman's ρ over the concepts that have a rank, and a relative width in some model."""
    means = concept_means(widths)
    known = ~np.isnan(means + ranks)
    if known.sum() < 3:
        return Abstraction(int(known.sum()))
    # Rounded, so that the order of a sum breaks no tie.
    by_width, by_scale = rankdata(means[known].round(12)), rankdata(ranks[known])
    rho = partial(pearson, by_width)
    p = permutation_p([by_scale], rho, draws, "abstraction")
    return Abstraction(int(known.sum()), float(rho(by_scale)), p)
