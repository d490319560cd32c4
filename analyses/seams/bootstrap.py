"""CKA matrices of resampled lenses, from per-document Jacobians that need not fit in memory.

A replicate needs K_λ of all its layers at once. So each pass over the documents, one layer at a
time, serves as many replicates as the budget has room for the kernels of.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from analyses.errors import BadInput
from analyses.jlens.lens import Jacobians
from analyses.memory import default_budget, shrinking
from analyses.products import matmul
from analyses.seams.segmentation import Matrix
from analyses.seams.similarity import Kernels, cosines, finite

DOCUMENTS_AT_ONCE = 64


@torch.no_grad()
def replicate_ckas(
    documents: Sequence[Jacobians], counts: ArrayLike, root: Tensor, memory: int | None = None
) -> Matrix:
    """[replicates, L, L], on the device of R, where `counts` is [replicates, documents]."""
    weights = torch.tensor(np.asarray(counts), dtype=torch.float32, device=root.device)
    if weights.shape[1:] != (len(documents),) or weights.min() < 0 or not weights.sum(1).all():
        raise BadInput("`counts` needs a column a document, and some document in every row.")
    weights /= weights.sum(1, keepdim=True)
    at_once, room = _allot(documents, root, memory or default_budget(root.device))
    layers = documents[0].shape[0]
    ckas = root.new_empty(len(weights), layers, layers, dtype=torch.float64)

    def in_passes(replicates: int) -> None:
        passes = torch.arange(len(weights)).tensor_split(math.ceil(len(weights) / replicates))
        # All passes share these: freeing and making them anew would fragment the heap.
        packed = root.new_empty(len(passes[0]), layers, Kernels(len(root), root.device).size)
        means, held = (root.new_empty(n, *root.shape) for n in (len(packed), at_once))
        for rows in passes:
            size = len(rows)
            ckas[rows] = _one_pass(
                documents, weights[rows], root, packed[:size], means[:size], held
            )

    shrinking(in_passes, min(room, len(weights)))
    return finite(ckas)


def _allot(documents: Sequence[Jacobians], root: Tensor, memory: int) -> tuple[int, int]:
    """How many documents to hold a layer of, and how many replicates then fit in a pass."""
    matrix = root.nbytes
    kernels = 4 * documents[0].shape[0] * Kernels(len(root), root.device).size
    at_once = max(1, min(len(documents), DOCUMENTS_AT_ONCE, memory // 16 // matrix))
    # Besides the documents: R, a few temporaries, and two slices of `cosines` in float64.
    fixed = (at_once + 4) * matrix + kernels // 2
    # A replicate has its kernels, and the mean of the layer in hand.
    return at_once, max(1, (memory - fixed) // (kernels + matrix))


def _one_pass(
    documents: Sequence[Jacobians],
    weights: Tensor,
    root: Tensor,
    packed: Tensor,
    means: Tensor,
    held: Tensor,
) -> Tensor:
    """The last three are buffers: for all kernels, one layer's means, and some documents' layer."""
    kernels, at_once = Kernels(len(root), root.device), len(held)
    # R commutes with the mean, so it multiplies documents or means, whichever are fewer.
    whiten_first = len(documents) < len(weights)
    for layer in range(packed.shape[1]):
        means.zero_()
        for start in range(0, len(documents), at_once):
            run = documents[start : start + at_once]
            for slot, document in zip(held, run, strict=False):
                jacobian = torch.as_tensor(document[layer]).to(root)
                slot.copy_(matmul(root, jacobian) if whiten_first else jacobian)
            means.flatten(1).addmm_(
                weights[:, start : start + at_once], held[: len(run)].flatten(1)
            )
        for row, mean in zip(packed[:, layer], means, strict=True):
            kernels.fill(row, mean if whiten_first else matmul(root, mean))
    return torch.stack([cosines(replicate) for replicate in packed])
