"""Record the model's own forward pass as a list of steps for each block.

The autograd graph is cut after every linear layer, norm and attention. What remains between the
cuts is cheap and acts on each position alone, so autograd can measure it. No family is named.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.pytorch_utils import Conv1D

from analyses.jlens.jacobian.attention import Attention, Scores
from analyses.jlens.jacobian.autograd import forward
from analyses.jlens.jacobian.document import Document
from analyses.jlens.jacobian.graph import Unsupported, Vertex, nearest, slopes, vertex
from analyses.jlens.jacobian.heads import Heads
from analyses.jlens.jacobian.steps import FeedForward, Linear, Norm, Step, Sum, norm_factors
from analyses.model import Model

_PATCHING = threading.Lock()


def record(model: Model, document: Document) -> list[list[Step]]:
    """Blocks 2 to the target. Each list runs from the block's input to its output."""
    tape = _Tape(document)
    modules = {module for block in model.blocks[1 : document.target] for module in block.modules()}
    with ExitStack() as stack:
        for module in modules:
            if type(module) in (nn.Linear, Conv1D):
                stack.enter_context(module.register_forward_hook(tape.linear, prepend=True))
            elif type(module).__name__.endswith("Norm"):
                stack.enter_context(module.register_forward_hook(tape.norm, prepend=True))
        stack.enter_context(_watching_attention(tape, modules))
        forward(model, document.ids, document.target, tape.end_block)
    if not tape.heads:
        raise Unsupported("it does not use transformers' attention interface")
    return tape.blocks[:-1]


@contextmanager
def _watching_attention(tape: "_Tape", modules: set[nn.Module]) -> Iterator[None]:
    """The model keeps its own attention function, so the forward pass stays the same to the bit."""

    def attend(own: Callable[..., Any], module: nn.Module, *args: Any, **options: Any) -> Any:
        output, weights = own(module, *args, **options)
        return tape.attention(output, *args, **options) if module in modules else output, weights

    with _PATCHING:
        choose = ALL_ATTENTION_FUNCTIONS.get_interface
        with patch.object(
            ALL_ATTENTION_FUNCTIONS, "get_interface", lambda *args: partial(attend, choose(*args))
        ):
            yield


class _Tape:
    def __init__(self, document: Document) -> None:
        self.tokens, self.first = document.ids.shape[1], document.valid.start
        self.blocks: list[list[Step]] = []
        self.steps: dict[Vertex, Step] = {}
        self.heads: dict[tuple[Step, str], Heads] = {}

    def end_block(self, output: Tensor) -> Tensor:
        if self.blocks:
            self._step_of(output)
        self.blocks.append([])
        return self._add(Step(_cut(output)))

    def linear(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        stored = module.get_parameter("weight").detach()
        if stored.is_meta:
            raise Unsupported("some of its weights are offloaded")
        weight = stored.T if isinstance(module, Conv1D) else stored
        sources = self._sources(inputs[0])
        ups = [step for step in sources if isinstance(step, Linear)]
        if ups != sources or len({up.source for up in ups}) != 1:
            return self._add(Linear(_cut(output), self._step_of(inputs[0]), weight))
        terms = [
            term
            for up in ups
            for term in zip(
                slopes(inputs[0], up.output, self.tokens).unbind(1),
                up.weight.split(weight.shape[1]),
                strict=True,
            )
        ]
        return self._add(FeedForward(_cut(output), ups[0].source, weight, terms))

    def norm(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if output.ndim == 4:  # A norm of each head is measured with the rest of `Heads`.
            return output
        stream = inputs[0]
        return self._add(Norm(_cut(output), self._step_of(stream), *norm_factors(module, stream)))

    def attention(
        self, output: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
    ) -> Tensor:
        if mask is not None and not (isinstance(mask, Tensor) and mask.ndim == 4):
            raise Unsupported("its attention mask is not a matrix")
        scores = Scores(
            query.detach()[0],
            key.detach()[0],
            value.detach()[0],
            mask=None if mask is None else mask[0],
            scaling=options.get("scaling") or query.shape[-1] ** -0.5,
            softcap=options.get("softcap"),
            window=options.get("sliding_window"),
        )
        queries = self._heads("query", query)
        if queries is None:
            raise Unsupported("its queries do not come from the residual stream")
        earlier = list(self.heads.values())
        keys, values = self._heads("key", key), self._heads("value", value)
        owns = [heads for heads in (keys, values) if heads and heads not in earlier]
        return self._add(Attention(_cut(output), scores, queries, keys, values, owns, self.first))

    def _heads(self, role: str, heads: Tensor) -> Heads | None:
        match self._sources(heads):
            case []:
                return None
            case [Linear() as projection]:
                if (projection, role) not in self.heads:
                    self.heads[projection, role] = Heads(heads, projection)
                return self.heads[projection, role]
        raise Unsupported(f"its {role} heads do not come from one projection")

    def _sources(self, tensor: Tensor) -> list[Step]:
        return [self.steps[place] for place in nearest(tensor, self.steps)]

    def _step_of(self, tensor: Tensor) -> Step:
        if not tensor.requires_grad:
            raise Unsupported("a layer's input does not come from the residual stream")
        if vertex(tensor) not in self.steps:
            terms = [
                (step, slopes(tensor, step.output, self.tokens)) for step in self._sources(tensor)
            ]
            self._add(Sum(tensor, [(step, None if (s == 1).all() else s) for step, s in terms]))
        return self.steps[vertex(tensor)]

    def _add(self, step: Step) -> Tensor:
        self.steps[vertex(step.output)] = step
        self.blocks[-1].append(step)
        return step.output.clone()  # What follows may work in place.


def _cut(output: Tensor) -> Tensor:
    return output.detach().requires_grad_()
