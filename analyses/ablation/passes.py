"""Ablated forward passes, each restarted from the clean state at its lowest layer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from analyses.checkpoint.layout import unsupported
from analyses.errors import BadInput
from analyses.model.adapter import Model, stream

Intervention = Mapping[int, ArrayLike]
"""Layer → the direction [d] to remove from that block's output, at every position."""


def each_layer(directions: ArrayLike) -> list[Intervention]:
    """A sweep: one intervention for each of the directions [L, d], at its own layer."""
    return [{layer: u} for layer, u in enumerate(np.asarray(directions), start=1)]


def ablate(h: Tensor, u: Tensor) -> Tensor:
    """h − (h·u)u for a unit direction u, computed in float32."""
    exact, u = h.float(), u.to(h.device)
    return torch.addcmul(exact, (exact @ u)[..., None], u, value=-1).to(h.dtype)


class Passes:
    """The clean pass, numbered 0, and one for each intervention, numbered from 1."""

    def __init__(self, model: Model, interventions: Sequence[Intervention]) -> None:
        self._model = model
        self._directions = [_unit_directions(model, one) for one in interventions]
        _check_restarts(model)

    def __len__(self) -> int:
        return 1 + len(self._directions)

    def __call__(self, ids: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each pass's number and its last block's output [B, T, d], in no particular order."""
        return _restarted(self._model, ids, self._directions)


def _restarted(
    model: Model, ids: Tensor, interventions: Sequence[Mapping[int, Tensor]]
) -> Iterator[tuple[int, Tensor]]:
    clean: list[Tensor] = []
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def record(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.append((args[1:], dict(kwargs)))

    with ExitStack() as hooks:
        for block in model.blocks:
            hook = block.register_forward_pre_hook(record, with_kwargs=True, prepend=True)
            hooks.enter_context(hook)
        model.run(ids, lambda _, h: clean.append(h))
    yield 0, clean[-1]

    # A block may leave state for later ones: Gemma-4's shared keys and values. From the top down,
    # whatever one pass overwrites is written again by the next, and the rest is still clean.
    for number, directions in sorted(enumerate(interventions, 1), key=lambda one: -min(one[1])):
        first = min(directions)
        h = ablate(clean[first], directions[first])
        for layer in range(first + 1, model.layers + 1):
            args, kwargs = calls[layer - 1]
            h = stream(model.blocks[layer - 1](h, *args, **kwargs))
            if layer in directions:
                h = ablate(h, directions[layer])
        yield number, h


def _check_restarts(model: Model) -> None:
    """A restart must give what a whole pass gives, which fails if blocks hand on hidden state."""
    ids = torch.arange(5, 13)[None] % len(model.embedding)
    states = model.residuals(ids)
    layers = sorted({1, (model.layers + 1) // 2})
    # A state's own direction changes it the most.
    tests = [
        {at: torch.nn.functional.normalize(states[at - 1, 0, 1].float(), dim=0)} for at in layers
    ]
    restarted = dict(_restarted(model, ids, tests))
    for number, directions in enumerate(tests, 1):
        if model.differs(restarted[number], whole_pass(model, ids, directions)):
            raise unsupported(model.network, "a pass cannot be restarted from a middle layer")


def whole_pass(model: Model, ids: Tensor, directions: Mapping[int, Tensor]) -> Tensor:
    """The last block's output when the unit directions are ablated by hooks."""
    last: list[Tensor] = []

    def visit(layer: int, h: Tensor) -> Tensor:
        last[:] = [ablate(h, directions[layer]) if layer in directions else h]
        return last[0]

    model.run(ids, visit)
    return last[0]


def _unit_directions(model: Model, intervention: Intervention) -> dict[int, Tensor]:
    if not intervention or not set(intervention) <= set(range(1, model.layers + 1)):
        raise BadInput(f"An intervention needs layers from 1 to {model.layers}: {[*intervention]}.")
    directions = {}
    for layer, direction in intervention.items():
        u = np.asarray(direction, np.float64)
        if u.shape != (model.width,) or not 0 < np.linalg.norm(u) < np.inf:
            raise BadInput(
                f"The direction for layer {layer} must be {model.width} finite numbers, not all 0."
            )
        device = next(model.blocks[layer - 1].parameters()).device
        directions[layer] = torch.tensor(u / np.linalg.norm(u), dtype=torch.float32, device=device)
    return directions
