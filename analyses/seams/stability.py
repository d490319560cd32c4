"""What the replicates of a bootstrap say about cuts. `cuts` is [replicates, k − 1] throughout."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from analyses.resampling import stability_interval as stability_interval
from analyses.seams.segmentation import Matrix

Cuts = NDArray[np.int64]


def m_out_of_n(units: int, exponent: float = 0.8) -> int:
    """m = ⌊n^0.8⌋. An exact power, such as 32^0.8, must not be rounded down past itself."""
    return math.floor(math.pow(units, exponent) + 1e-9)


def nearest_cuts(cuts: Cuts, seam: int) -> Cuts:
    """Each replicate's cut that is nearest to a seam; the earlier of two that are as near."""
    return np.take_along_axis(cuts, np.abs(cuts - seam).argmin(1, keepdims=True), 1).ravel()


def seam_frequency(cuts: Cuts, layers: int) -> Matrix:
    """The share of replicates that have a cut at each of layers 1 to L."""
    return np.bincount(cuts.ravel(), minlength=layers + 1)[1:] / len(cuts)


def anatomy_frequency(cuts: Cuts) -> dict[tuple[int, ...], float]:
    """The share of replicates with each whole set of cuts, the commonest first."""
    counts = Counter(sorted(map(tuple, cuts.tolist())))
    return {anatomy: count / len(cuts) for anatomy, count in counts.most_common()}


def sharpness_interval(sharpness: Matrix) -> Matrix:
    """The 2.5th and 97.5th percentiles at each layer, [2, L], from [replicates, L]."""
    return np.asarray(np.percentile(sharpness, [2.5, 97.5], axis=0))
