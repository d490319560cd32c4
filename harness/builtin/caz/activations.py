"""Pooled activations, extracted in chunks of pairs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import Field

import analyses
from analyses.caz.metrics import Activations
from analyses.errors import BadInput, NonFinite, TextError
from harness.builtin.caz import Caz
from harness.data.samples import Pair
from harness.work.unit import Output, Stored, Unit, Weights, Worker
from prereg.canonical import Frozen

PAIRS_A_CHUNK = 128
SIDES = ("positive", "negative")


class Texts(Frozen):
    positive: list[str]
    negative: list[str]
    origins: list[str] = Field(exclude=True)
    """For messages. They stay out of a unit's key, so that moving a file recomputes nothing."""


def chunk_units(caz: Caz, weights: Weights, pairs: Sequence[Pair], label: str) -> Iterator[Unit]:
    pooling = caz.model_dump(include={"position", "final_norm", "embedding"})
    for start in range(0, len(pairs), PAIRS_A_CHUNK):
        chunk = pairs[start : start + PAIRS_A_CHUNK]
        texts = Texts(
            positive=[pair.positive for pair in chunk],
            negative=[pair.negative for pair in chunk],
            origins=[pair.origin for pair in chunk],
        )
        yield Unit(extract_chunk, caz.version, {"texts": texts, **pooling}, weights, label)


def extract_chunk(worker: Worker, texts: Texts, **pooling: Any) -> Output:
    """Each side as [pairs, L, d], and if asked for, its `_embedding` as [pairs, 1, d]."""
    model = worker.model
    try:
        pooled = analyses.extract(
            model, texts.positive + texts.negative, memory=worker.memory, **pooling
        )
    except TextError as error:
        which, row = divmod(error.index, len(texts.origins))
        kind = NonFinite if isinstance(error, NonFinite) else BadInput
        raise kind(f"{texts.origins[row]}: the {SIDES[which]} text {error.problem}.") from error
    output = {}
    for side, rows in zip(SIDES, np.split(pooled, 2), strict=True):
        output[side] = rows[:, -model.layers :]
        if pooling["embedding"]:
            output[f"{side}_embedding"] = rows[:, :1]
    return output


def joined(chunks: Sequence[Stored], suffix: str = "") -> tuple[Activations, Activations]:
    """The positive and the negative activations of all chunks."""
    positive, negative = (
        np.concatenate([chunk[side + suffix] for chunk in chunks]) for side in SIDES
    )
    return positive, negative
