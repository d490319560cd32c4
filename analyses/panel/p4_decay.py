"""P4: does separation decay more for concepts whose words have similar unembeddings?"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from analyses.caz.metrics import Floats
from analyses.panel.inference import (
    Draws,
    concept_means,
    cosine,
    crossed_interval,
    pearson,
    permutation_p,
)


@dataclass(frozen=True)
class Decay:
    concepts: int
    r: float = np.nan
    p: float = np.nan


@dataclass(frozen=True)
class Correlation:
    r: float = np.nan
    low: float = np.nan
    high: float = np.nan


def word_clustering(vectors: Floats) -> float:
    """The mean cosine between different words' vectors [words, d]."""
    if len(vectors) < 2:
        return np.nan
    first, second = np.triu_indices(len(vectors), 1)
    return float(cosine(vectors[first], vectors[second]).mean())


def decay(decays: Floats, clustering: Floats, draws: Draws) -> Decay:
    """Pearson's r between the concepts' means, over the concepts that have words."""
    decayed, clustered = concept_means(decays), concept_means(clustering)
    known = ~np.isnan(decayed + clustered)
    if known.sum() < 3:
        return Decay(int(known.sum()))
    r = partial(pearson, decayed[known])
    p = permutation_p([clustered[known]], r, draws, "decay")
    return Decay(int(known.sum()), float(r(clustered[known])), p)


def case_correlation(decays: Floats, predictor: Floats, draws: Draws) -> Correlation:
    """The paper's post-hoc analysis: Pearson's r over all cases, with its 95% interval."""
    known = ~np.isnan(predictor).any(0)
    tables = decays[:, known], predictor[:, known]
    if tables[0].size < 3:
        return Correlation()
    r = float(pearson(*(table.ravel() for table in tables)))
    return Correlation(r, *crossed_interval(tables, pearson, draws, "decay by case"))
