"""Plain autograd: the route for any architecture, and the oracle for the fast one."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from analyses.errors import NonFinite
from analyses.jlens.jacobian.document import Document
from analyses.model import Model


class _Reached(Exception):
    """Nothing above the target layer needs to run."""


def forward(
    model: Model, ids: Tensor, target: int, replace: Callable[[Tensor], Tensor] = lambda h: h
) -> list[Tensor]:
    """The states [B, T, d] of layers 1 to `target`, in a graph that starts at layer 1."""
    states: list[Tensor] = []

    def visit(layer: int, h: Tensor) -> Tensor | None:
        if layer == 0:
            return None
        if layer == 1:
            h = h.detach().requires_grad_().clone()
        states.append(replace(h))
        if layer == target:
            raise _Reached
        return states[-1]

    with torch.enable_grad(), suppress(_Reached):
        model.run(ids, visit)
    return states


def autograd_rows(model: Model, document: Document, rows: Tensor, batch: int) -> Tensor:
    """rows [n, d] times J, for each layer below the target: [target − 1, n, d].

    A row is planted at every valid position of one copy of the document. Attention is causal, so
    the gradient at a position is then the sum over that position and all later ones.
    """
    batch = min(batch, len(rows))
    *sources, z = states = forward(model, document.ids.expand(batch, -1), document.target)
    require_finite(states, "activations")
    rows = rows.to(z)
    result = torch.empty(len(sources), *rows.shape, device=z.device)
    cotangents = torch.zeros_like(z)
    for start in range(0, len(rows), batch):
        some = rows[start : start + batch]
        cotangents[: len(some), document.valid] = some[:, None]
        gradients = torch.autograd.grad(z, sources, cotangents, retain_graph=True)
        for layer, gradient in zip(result, gradients, strict=True):
            means = gradient[: len(some), document.valid].mean(1, dtype=torch.float32)
            layer[start : start + batch] = means
    return result.cpu()


def require_finite(layers: Tensor | list[Tensor], what: str) -> None:
    for layer, values in enumerate(layers, 1):
        if not values.isfinite().all():
            raise NonFinite(f"The document gives non-finite {what} at layer {layer}.")
