"""The concepts' words in each model's embedding and unembedding, for P4 and P6."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from analyses import panel
from analyses.caz.metrics import Floats
from analyses.errors import BadInput
from harness.builtin.panel.cases import Cases
from harness.work.unit import Output, Unit, Worker

if TYPE_CHECKING:
    from torch import Tensor


def word_tables(cases: Cases, version: int) -> tuple[Floats, Floats]:
    """The clustering of the unembeddings, and the shallow peak's lexical excess, by case."""
    context = cases.context
    words = {key: sorted(spec.words) for key, spec in context.concepts.items() if spec.words}
    clustering, excess = np.full((2, len(cases.models), len(context.concepts)), np.nan)
    units = [
        Unit(word_vectors, version, {"words": words}, context.weights[model], f"models.{model}")
        for model in (cases.models if words else ())
    ]
    for row, vectors in enumerate(context.compute("Word vectors", units)):
        model = cases.models[row]
        for column, concept in enumerate(context.concepts):
            if concept not in words:
                continue
            clustering[row, column] = panel.word_clustering(vectors[f"{concept}.unembedding"])
            peaks = cases.measure(model, concept, "peaks")
            if len(peaks) > 1:
                ends = cases.profiles(model)[column]["all_pairs"][[peaks[0] - 1, peaks[-1] - 1]]
                embeddings = vectors[f"{concept}.embedding"]
                excess[row, column] = panel.lexical_excess(ends[0], ends[1], embeddings)
    return clustering, excess


def word_vectors(worker: Worker, words: Mapping[str, Sequence[str]]) -> Output:
    """`CONCEPT.embedding` and `CONCEPT.unembedding`, each [words, d]."""
    model, output = worker.model, {}
    for concept in sorted(words):
        tokens = [_tokens(model.tokenizer, word, concept) for word in words[concept]]
        output[f"{concept}.embedding"] = _mean_rows(model.embedding, tokens)
        output[f"{concept}.unembedding"] = _mean_rows(model.unembedding, tokens)
    return output


def _tokens(tokenizer: Any, word: str, concept: str) -> list[int]:
    """Those of the word after a space, as in running text, less a token that is only the space."""
    tokens = tokenizer.encode(f" {word.strip()}", add_special_tokens=False)
    tokens = [token for token in tokens if tokenizer.decode([token]).strip()]
    if not tokens or tokenizer.unk_token_id in tokens:
        raise BadInput(f"its tokenizer cannot spell {word!r} of concepts.{concept}.words.")
    return list(tokens)


def _mean_rows(matrix: "Tensor", words: Sequence[list[int]]) -> Floats:
    return np.array([matrix[tokens].cpu().double().mean(0).numpy() for tokens in words])
