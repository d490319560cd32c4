"""Statistics across models and concepts, for the seven predictions of the CAZ paper.

Tables are [models, concepts]. Their cases are not independent, so every test permutes or resamples
whole models or concepts. An undefined value is NaN.
"""

from analyses.panel.inference import Draws
from analyses.panel.p1_optimum import optimum
from analyses.panel.p2_ordering import consensus_taus, ordering
from analyses.panel.p3_abstraction import abstraction
from analyses.panel.p4_decay import case_correlation, decay, word_clustering
from analyses.panel.p5_alignment import alignment
from analyses.panel.p6_lexical import lexical, lexical_excess
from analyses.panel.p7_families import families
from analyses.panel.procrustes import align, unrotated_delta

__all__ = [
    "Draws",
    "abstraction",
    "align",
    "alignment",
    "case_correlation",
    "consensus_taus",
    "decay",
    "families",
    "lexical",
    "lexical_excess",
    "optimum",
    "ordering",
    "unrotated_delta",
    "word_clustering",
]
