"""The one step that mixes positions.

Spans are pulled from last to first. A key is read only by queries at or after it, so once a span's
queries are done, the cotangents of its keys and values are complete.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from analyses.jlens.jacobian.graph import Unsupported, backward, signs
from analyses.jlens.jacobian.steps import Linear, Pulled, Step
from analyses.products import matmul

_PROBES_AT_ONCE = {"cpu": 4}


class Heads:
    """Queries, keys or values [1, heads, T, size], and the projection from which they come.

    Between the two lie a split, norms and rotations. Whatever they are, they act on one head at
    one position, so one autograd probe for each of a head's dimensions measures them all.
    """

    def __init__(self, heads: Tensor, projection: Linear, first: int) -> None:
        self.heads, self.projection, self.first = heads, projection, first
        self.width = heads.shape[1] * heads.shape[3]
        self.total: Tensor | None = None
        probe = signs(heads)
        answer = self._backward(probe)
        self.slots = answer.flatten(1).any(1).nonzero()[:, 0]
        if len(self.slots) != heads.shape[1]:
            raise Unsupported("its attention heads are not slices of one projection")
        self.untouched = torch.equal(answer[self.slots], probe[0])

    def _backward(self, cotangent: Tensor) -> Tensor:
        """The projection's cotangent, cut into head-sized slots: [slots, T, size]."""
        flat = backward(self.heads, self.projection.output, cotangent)
        return flat.reshape(self.heads.shape[2], -1, self.heads.shape[3]).transpose(0, 1)

    @cached_property
    def jacobians(self) -> Tensor:
        """[heads, T, size, size]: rows are dimensions of the head, columns of its slot."""
        size = self.heads.shape[3]
        measured = self.heads.new_empty(*self.heads.shape[1:], size)
        probes = torch.eye(size, dtype=self.heads.dtype, device=self.heads.device)
        at_once = _PROBES_AT_ONCE.get(self.heads.device.type, 16)
        rows = torch.vmap(lambda probe: self._backward(probe.expand_as(self.heads)), out_dims=2)
        for some, part in zip(probes.split(at_once), measured.split(at_once, 2), strict=True):
            part.copy_(rows(some)[self.slots])
        return measured

    @cached_property
    def weight(self) -> Tensor:
        slots = self.projection.weight.unflatten(0, (-1, self.heads.shape[3]))
        return slots[self.slots].flatten(0, 1)

    def to_slots(self, cotangents: Tensor, span: slice) -> Tensor:
        """Cotangents [heads, positions, rows, size] of the heads, as those of their slots."""
        return cotangents if self.untouched else cotangents @ self.jacobians[:, span]

    def project(self, slots: Tensor) -> tuple[Step, Tensor]:
        return self.projection.source, matmul(slots.permute(1, 2, 0, 3).flatten(2), self.weight)

    def totals(self, like: Tensor) -> Tensor:
        """[heads, valid positions, rows, size], summed over the queries of all blocks so far."""
        if self.total is None:
            _, heads, tokens, size = self.heads.shape
            self.total = like.new_zeros(heads, tokens - 1 - self.first, like.shape[2], size)
        self.total = self.total.to(like.device)
        return self.total

    def finish(self, like: Tensor, span: slice) -> tuple[Step, Tensor]:
        complete = self.totals(like)[:, span.start - self.first : span.stop - self.first]
        return self.project(self.to_slots(complete, span))


@dataclass(frozen=True)
class Scores:
    """What transformers hands to an attention function, less the batch axis."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    scaling: float
    softcap: float | None
    window: int | None

    def weights(self, span: slice) -> tuple[Tensor, Tensor]:
        """Attention weights [heads, positions, keys], and each times the slope of its score."""
        query = self.query[:, span].float()
        grouped = query.reshape(len(self.key), -1, query.shape[-1])
        scores = grouped @ self.key[:, : span.stop].float().mT * self.scaling
        scores, slope = scores.view(*query.shape[:2], -1), query.new_full((), self.scaling)
        if self.softcap is not None:
            capped = torch.tanh(scores / self.softcap)
            scores, slope = capped * self.softcap, slope * (1 - capped.square())
        weights = self._masked(scores, span).softmax(-1)
        return weights, weights * slope

    def _masked(self, scores: Tensor, span: slice) -> Tensor:
        if self.mask is None:
            keys = torch.arange(span.stop, device=scores.device)
            distance = keys[span, None] - keys
            mask = (distance >= 0) & (distance < (self.window or span.stop))
        else:
            mask = self.mask[:, span, : span.stop]
        return scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


@dataclass(eq=False)
class Attention(Step):
    """`keys` and `values` are None if they come from the first block, which is not differentiated.

    Gemma-4's later blocks read those of an earlier one. They only add to the totals, and the block
    that `owns` them pulls the totals further.
    """

    scores: Scores
    queries: Heads
    keys: Heads | None
    values: Heads | None
    owns: list[Heads]

    @property
    def measured_size(self) -> int:
        """The number of entries in the Jacobians of its heads."""
        measured = [h.heads for h in (self.queries, *self.owns) if not h.untouched]
        return sum(heads.numel() * heads.shape[3] for heads in measured)

    def pull(self, cotangents: Tensor, span: slice) -> Pulled:
        groups, _, size = self.scores.key.shape
        first, dtype = self.queries.first, cotangents.dtype
        reach = slice(span.stop - first)
        d_out = cotangents.unflatten(2, (-1, size)).permute(2, 0, 1, 3).contiguous()

        def by_key_head(x: Tensor) -> Tensor:
            """[heads, positions, ...] as [key heads, the queries that read one, the rest]."""
            return x.flatten(2).unflatten(0, (groups, -1)).flatten(1, 2)

        weights, sloped = self.scores.weights(span)
        weights, values = by_key_head(weights), self.scores.value[:, : span.stop].float()
        # The output's derivative by the score of key s is weight_s · (value_s − output).
        by_score = (values[:, None] - (weights @ values)[:, :, None]) * by_key_head(sloped)[
            ..., None
        ]
        by_query = by_score.mT @ self.scores.key[:, None, : span.stop].float()
        by_query = self.queries.to_slots(
            by_query.view(*d_out.shape[:2], size, size).to(dtype), span
        )
        yield self.queries.project(d_out @ by_query)
        if self.keys is not None:
            d_scores = by_score[:, :, first:].to(dtype).flatten(0, 1) @ d_out.flatten(0, 1).mT
            d_scores = d_scores.view(groups, weights.shape[1], -1)
            queries = by_key_head(self.scores.query[:, span])
            self.keys.totals(d_out)[:, reach].flatten(1, 2).baddbmm_(d_scores.mT, queries)
        if self.values is not None:
            totals = self.values.totals(d_out)[:, reach].flatten(2)
            totals.baddbmm_(weights[..., first:].mT.to(dtype), by_key_head(d_out))
        for heads in self.owns:
            yield heads.finish(d_out, span)
