"""The fast route: carry many rows of J down the recorded steps, one block at a time."""

import torch
from torch import Tensor

from analyses.jlens.jacobian.cost import Tiling, tiling
from analyses.jlens.jacobian.document import Document
from analyses.jlens.jacobian.graph import Unsupported
from analyses.jlens.jacobian.steps import Step
from analyses.jlens.jacobian.tape import record
from analyses.model import Model


def fast_jacobians(model: Model, document: Document, memory: int) -> Tensor:
    """[target, d, d], in as few sweeps as the memory allows."""
    result = torch.eye(model.width, dtype=torch.float32).repeat(document.target, 1, 1)
    blocks = record(model, document)
    tiles = tiling(blocks, document, memory)
    for rows in result.split(tiles.rows, dim=1):
        _sweep(blocks or record(model, document), document, rows[-1], tiles, rows)
    return result


@torch.no_grad()
def _sweep(
    blocks: list[list[Step]], document: Document, rows: Tensor, tiles: Tiling, out: Tensor
) -> None:
    first, stop = document.valid.start, document.valid.stop
    spans = [
        slice(max(first, end - tiles.positions), end)
        for end in range(stop, first, -tiles.positions)
    ]
    rows = rows.to(blocks[-1][-1].output)
    carried = [rows.expand(span.stop - span.start, -1, -1) for span in spans]
    while blocks:
        steps = blocks.pop()  # Dropping a finished block frees what its steps have cached.
        for i, span in enumerate(spans):
            carried[i] = _through(steps, carried[i], span)
        total = sum(cotangents.sum(0, dtype=torch.float32) for cotangents in carried)
        out[len(blocks)] = total / document.positions


def _through(steps: list[Step], cotangents: Tensor, span: slice) -> Tensor:
    """Reverse-mode differentiation of one block, for one span of positions."""
    pending = {steps[-1]: cotangents}
    for step in steps[:0:-1]:
        if step in pending:
            for source, share in step.pull(pending.pop(step), span):
                pending[source] = pending[source] + share if source in pending else share
    if set(pending) != {steps[0]}:
        raise Unsupported("a block reads more of earlier blocks than their keys and values")
    return pending[steps[0]]
