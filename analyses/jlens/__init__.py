"""The Jacobian lens: what a layer's residual stream makes the model say, now and later."""

from analyses.jlens.diagnostics import Diagnostics, diagnose, effective_dimension
from analyses.jlens.jacobian import causality_leak, document_jacobians, row_error
from analyses.jlens.lens import Lens, mean_jacobians
from analyses.jlens.reading import Reading, final_norm_error, perplexity, read, readout
from analyses.jlens.vocabulary import admitted_vocabulary, final_gain, vocabulary_hash

__all__ = [
    "Diagnostics",
    "Lens",
    "Reading",
    "admitted_vocabulary",
    "causality_leak",
    "diagnose",
    "document_jacobians",
    "effective_dimension",
    "final_gain",
    "final_norm_error",
    "mean_jacobians",
    "perplexity",
    "read",
    "readout",
    "row_error",
    "vocabulary_hash",
]
