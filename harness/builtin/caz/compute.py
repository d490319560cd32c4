"""Runs the `caz` analysis: extraction, then one profile a model and concept."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from analyses.caz.regions import shared_peaks
from analyses.resampling import generator, split
from harness.analysis import Context, Result
from harness.builtin.caz import FEW_CASES, Caz
from harness.builtin.caz.activations import chunk_units
from harness.builtin.caz.case import profile_case
from harness.builtin.groups import compute_groups
from harness.work.unit import Stored, Unit

Case = tuple[str, str]
"""A model and a concept."""


def run(caz: Caz, context: Context) -> Result:
    chunks = _extracted(caz, context)
    topics = {key: [pair.topic for pair in pairs] for key, pairs in context.pairs.items()}
    held_out = {
        key: split(topics[key], caz.held_out, generator(context.seed, "held-out topics", key))
        for key in context.concepts
    }
    units = [
        Unit(
            profile_case,
            caz.version,
            {
                "caz": caz.model_copy(update={"models": None}),
                "chunks": stored,
                "concept": concept,
                "topics": topics[concept],
                "held_out": held_out[concept],
                "seed": context.seed,
            },
            label=_label(model, concept),
        )
        for (model, concept), stored in chunks.items()
    ]
    profiles = dict(zip(chunks, context.compute("CAZ profiles", units), strict=True))

    result = Result(tables={"regions": []})
    for case, stored in profiles.items():
        _add_case(result, case, stored, chunks[case])
        if len(profiles) <= FEW_CASES:
            cosines = stored["layer_cosines"].round(3).tolist()
            result.details[f"{'.'.join(case)}.layer_cosines"] = cosines
    if len(context.concepts) > 1:
        _add_shared_peaks(result, context)
    result.shared = {
        "activations": _by_model(chunks),
        "profiles": _by_model(profiles),
        "held_out": held_out,
    }
    return result


def _label(model: str, concept: str) -> str:
    return f"models.{model}, concepts.{concept}"


def _extracted(caz: Caz, context: Context) -> dict[Case, list[Stored]]:
    units = {
        (model, concept): chunk_units(
            caz, context.weights[model], context.pairs[concept], _label(model, concept)
        )
        for model, concept in product(context.models, context.concepts)
    }
    return compute_groups(context, "Activations", units)


def _add_case(result: Result, case: Case, stored: Stored, chunks: list[Stored]) -> None:
    model, concept = case
    for name, value in stored["measures"].items():
        result.measures[f"{model}.{concept}.{name}"] = value
    # Curves and tables go to git, rounded; the artifact keeps every digit.
    for name, curve in stored["curves"].items():
        result.curves[f"{model}.{concept}.{name}"] = np.round(curve, 6)
    for region in stored["regions"]:
        rounded = {k: round(v, 6) if isinstance(v, float) else v for k, v in region.items()}
        result.tables["regions"].append({"model": model, "concept": concept, **rounded})
    result.artifacts[f"{model}/{concept}/directions.safetensors"] = stored
    for number, chunk in enumerate(chunks, start=1):
        result.artifacts[f"{model}/{concept}/activations-{number:03}.safetensors"] = chunk


def _add_shared_peaks(result: Result, context: Context) -> None:
    rows = result.tables["shared_peaks"] = []
    for model in context.models:
        shared = shared_peaks({c: result.measures[f"{model}.{c}.peaks"] for c in context.concepts})
        result.measures[f"{model}.shared_peaks"] = list(shared)
        for layer, concepts in shared.items():
            rows.append({"model": model, "layer": layer, "concepts": ", ".join(concepts)})


def _by_model(by_case: Mapping[Case, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for (model, concept), value in by_case.items():
        nested.setdefault(model, {})[concept] = value
    return nested
