"""Runs the `seams` analysis."""

import csv
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analyses import seams
from analyses.resampling import MIN_UNITS, bootstrap_counts, generator
from harness.analysis import Context, Result
from harness.builtin.groups import compute_groups
from harness.builtin.jlens.compute import Fit
from harness.builtin.seams import Seams, units
from harness.builtin.seams.measures import declared
from harness.builtin.seams.published import read_matrix
from harness.builtin.seams.summary import Draws, Summary
from harness.work.unit import Stored, Unit

REPLICATES_A_UNIT = 250
"""Few enough to lose little to an interruption, and enough to fill each pass over the disk."""

CKA_TOLERANCE = 1e-4
"""CKA is computed from float32 Jacobians, whatever the model's dtype."""

Counts = dict[str, NDArray[np.int64]]


def run(analysis: Seams, context: Context) -> Result:
    fits = {key: context.results["jlens"].shared[key] for key in analysis.lenses(context)}
    wanted = {
        key: [_unit(key, units.matrices, lens=fit.lens, vocabulary=fit.vocabulary)]
        for key, fit in fits.items()
    }
    matrices = compute_groups(context, "CKA", wanted)
    draws = _bootstrap(analysis, context, fits)

    # What is not measured below is undefined: too few units, or an anatomy that does not fit.
    result = Result(measures={measure.name: None for measure in declared(analysis, context)})
    for key, fit in fits.items():
        [stored] = matrices[key]
        summary = Summary(analysis, stored["cka"], context.models[key].resolved.layers)
        summary.add_robustness(stored["full_vocabulary"], stored["float16"])
        summary.details["diagnostics"] = {f"{key}.{name}": c for name, c in fit.curves.items()}
        result.controls[key, "closed-form CKA equals explicit"] = stored["error"], CKA_TOLERANCE
        result.artifacts[f"{key}/cka.json"] = path = context.scratch / f"{key}.cka.json"
        path.write_text(json.dumps(stored["cka"].tolist()), encoding="utf-8")
        if key in draws:
            summary.add_bootstrap(draws[key])
            path = context.scratch / f"{key}.draws.csv"
            result.artifacts[f"{key}/draws.csv"] = _write_joint_draws(path, draws[key])
        summary.add_to(result, key)
    for key, published in sorted(analysis.published.items()):
        cka = read_matrix(analysis, key, context.files[key])
        Summary(analysis, cka, published.layers or len(cka)).add_to(result, key)
    return result


def _bootstrap(analysis: Seams, context: Context, fits: Mapping[str, Fit]) -> dict[str, Draws]:
    resampled = {key: _counts(analysis, context, key) for key in fits if fits[key].documents}
    counts = {key: schemes for key, schemes in resampled.items() if schemes}
    wanted = {key: _replicate_units(key, fits[key], counts[key]) for key in counts}
    runs = compute_groups(context, "CKA bootstrap", wanted)
    anatomies = {key: analysis.anatomies(analysis.lenses(context)[key]) for key in counts}
    others = {key: list(counts[key])[1:] for key in counts}
    common = {"replicates": analysis.bootstrap, "min_size": analysis.min_size}

    def segmenting(key: str) -> Unit:
        own = {"runs": runs[key], "anatomies": [*anatomies[key].values()], "schemes": others[key]}
        return _unit(key, units.draws, **common, **own)

    def read(key: str, stored: Stored) -> Draws:
        cuts = {k: stored[f"k{k}"] for k in anatomies[key]}
        onsets = {scheme: stored[scheme] for scheme in others[key]}
        if _sealed_unit(context) == "article":
            onsets["by_article"] = cuts[len(analysis.min_size)][:, 0]
        return Draws(cuts, onsets, stored["sharpness"])

    found = context.compute("Segmenting replicates", [segmenting(key) for key in counts])
    return {key: read(key, stored) for key, stored in zip(counts, found, strict=True)}


def _sealed_unit(context: Context) -> str:
    assert context.corpus is not None
    return context.corpus.unit


def _counts(analysis: Seams, context: Context, key: str) -> Counts:
    """[replicates, documents] of each scheme that has enough units, the sealed one first."""
    articles = np.array([document.article for document in context.documents[key].fit])
    by_document = _sealed_unit(context) == "document"
    sealed = np.arange(len(articles)) if by_document else articles
    m = seams.m_out_of_n(len(set(sealed)), analysis.subsample_exponent)
    schemes = {"sealed": (sealed, None), "m_out_of_n": (sealed, m)}
    if by_document:
        schemes["by_article"] = (articles, None)
    return {
        name: bootstrap_counts(of, analysis.bootstrap, generator(context.seed, "seams", name), size)
        for name, (of, size) in schemes.items()
        if len(set(of)) >= MIN_UNITS
    }


def _replicate_units(key: str, fit: Fit, counts: Counts) -> Iterator[Unit]:
    """The schemes are joined, so that they share passes over the documents."""
    joined = np.concatenate(list(counts.values()))
    inputs = {"documents": fit.documents, "vocabulary": fit.vocabulary}
    for start in range(0, len(joined), REPLICATES_A_UNIT):
        run = joined[start : start + REPLICATES_A_UNIT]
        yield _unit(key, units.replicates, counts=run, **inputs)


def _unit(key: str, function: Any, **inputs: Any) -> Unit:
    return Unit(function, Seams.version, inputs, label=f"models.{key}")


def _write_joint_draws(path: Path, draws: Draws) -> Path:
    """One row a replicate, with its cuts for every number of blocks."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(f"k{k}_cut{cut}" for k in draws.cuts for cut in range(1, k))
        table.writerows(np.hstack(list(draws.cuts.values())).tolist())
    return path
