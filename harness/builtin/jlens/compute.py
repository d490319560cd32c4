"""Runs the `jlens` analysis: each stage's units, for all models at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.analysis import Context, Result
from harness.builtin.groups import compute_groups
from harness.builtin.jlens import JLens, units
from harness.work.unit import Output, Stored, Unit

DOCUMENTS_A_UNIT = 10
"""For the diagnostics, whose units each read the whole lens."""


@dataclass
class Fit:
    """One model's results. Other analyses find it in `Result.shared`, under the model's key."""

    vocabulary: Stored
    documents: list[Stored]
    """The fitted documents' Jacobians, in order; none for a published lens."""
    lens: Stored
    curves: dict[str, Any] = field(default_factory=dict)


def run(analysis: JLens, context: Context) -> Result:
    models = {key: _Units(analysis, context, key) for key in context.models}

    def stage(title: str, wanted: Callable[[_Units], Iterable[Unit]]) -> dict[str, list[Stored]]:
        return compute_groups(context, title, {key: wanted(models[key]) for key in models})

    basics = stage("Vocabulary and perplexity", _Units.basics)
    documents = stage("Jacobians", _Units.jacobians)
    lenses = stage("Lens", lambda model: [model.lens(documents[model.key])])
    fits = {key: Fit(basics[key][0], documents[key], lenses[key][0]) for key in models}
    controls = stage("Jacobian controls", lambda model: model.controls(fits[model.key]))
    diagnosed = stage("Lens diagnostics", lambda model: model.diagnostics(fits[model.key]))

    result = Result(shared=dict(fits))
    for key, fit in fits.items():
        _add_lens(result, context, key, fit)
        _add_controls(result, key, basics[key][1:], controls[key])
        fit.curves, measures = _diagnostics(analysis, *diagnosed[key])
        result.curves |= {f"{key}.{name}": curve for name, curve in fit.curves.items()}
        result.measures |= {f"{key}.{name}": value for name, value in measures.items()}
    return result


class _Units:
    """The units of one model."""

    def __init__(self, analysis: JLens, context: Context, key: str) -> None:
        self.analysis, self.context, self.key = analysis, context, key
        self.target = analysis.last_layer(context.models[key].resolved.layers)
        corpus = context.documents[key] if analysis.reads else None
        self.fit = [document.token_ids for document in corpus.fit] if corpus else []
        self.eval = [document.token_ids for document in corpus.eval] if corpus else []

    def basics(self) -> Iterator[Unit]:
        yield self._unit(
            units.vocabulary, fold_gain=self.analysis.fold_gain, seed=self.context.seed
        )
        if self.fit:
            yield self._unit(units.forward_pass, documents=self.fit + self.eval)

    def jacobians(self) -> Iterator[Unit]:
        if self.key in self.analysis.published:
            return
        for number, token_ids in enumerate(self.fit, 1):
            yield self._unit(
                units.jacobians,
                f", document {number}",
                token_ids=token_ids,
                skip_first=self.analysis.skip_first,
                target=self.target,
                route=self.analysis.route,
            )

    def lens(self, documents: list[Stored]) -> Unit:
        if documents:
            return self._unit(units.fitted_lens, documents=documents)
        file = self.context.files[self.key]
        return self._unit(units.published_lens, file=file, target=self.target)

    def controls(self, fit: Fit) -> Iterator[Unit]:
        if fit.documents:
            yield self._unit(
                units.jacobian_controls,
                token_ids=self.fit[0],
                stored=fit.documents[0],
                skip_first=self.analysis.skip_first,
                seed=self.context.seed,
            )

    def diagnostics(self, fit: Fit) -> Iterator[Unit]:
        analysis = self.analysis
        yield self._unit(
            units.dimensions, lens=fit.lens, vocabulary=fit.vocabulary, variance=analysis.variance
        )
        for start in range(0, analysis.diagnosed_documents(self.context), DOCUMENTS_A_UNIT):
            yield self._unit(
                units.diagnostics,
                lens=fit.lens,
                documents=self.eval[start : start + DOCUMENTS_A_UNIT],
                skip_first=analysis.skip_first,
                top=max(analysis.top_k),
                lag=analysis.lag,
            )

    def _unit(self, function: Callable[..., Output], where: str = "", **inputs: Any) -> Unit:
        weights = self.context.weights[self.key]
        return Unit(function, JLens.version, inputs, weights, f"models.{self.key}{where}")


def _add_lens(result: Result, context: Context, key: str, fit: Fit) -> None:
    result.measures[f"{key}.admitted_tokens"] = fit.vocabulary["admitted"]
    # The `lens` command finds the lens in the cache by its key.
    result.details[key] = {"vocabulary_hash": fit.vocabulary["hash"], "lens": fit.lens.key}
    result.checksums[f"{key}.lens"] = fit.lens
    result.checksums |= {f"{key}.document{n}": one for n, one in enumerate(fit.documents, 1)}
    if fit.documents:
        result.artifacts[f"{key}/lens.pt"] = path = context.scratch / f"{key}.lens.pt"
        units.stored_lens(fit.lens).save(path)


def _add_controls(
    result: Result, key: str, forward: Sequence[Stored], backward: Sequence[Stored]
) -> None:
    for stored in forward:
        result.measures[f"{key}.perplexity"] = stored["perplexity"]
        result.controls[key, "N(z) is the last hidden state"] = tuple(stored["final_norm"])
    for stored in backward:
        result.controls[key, "no gradient to later positions"] = tuple(stored["causality"])
        result.controls[key, "Jacobian rows equal autograd's"] = tuple(stored["rows"])


def _diagnostics(
    analysis: JLens, dimensions: Stored, *runs: Stored
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Curves and measures."""
    dimension = dimensions["dimension"]
    curves = {"dimension": dimension}
    measures = {"dimension_min": min(dimension), "dimension_max": max(dimension)}
    if not runs:
        return curves, measures
    kurtosis, rank, lagged = (
        np.concatenate([run[name] for run in runs], axis=1).astype(np.float64)
        for name in ("kurtosis", "rank", "autocorrelation")
    )
    curves["kurtosis"] = np.median(kurtosis, axis=1)
    curves["autocorrelation"] = lagged.mean(1) if lagged.size else np.full(len(lagged), np.nan)
    measures["kurtosis_max"] = curves["kurtosis"].max()
    measures["autocorrelation_mean"] = curves["autocorrelation"].mean()
    for name in ("kurtosis", "autocorrelation"):
        defined = np.isfinite(curves[name]).all()
        measures[f"{name}_peak"] = curves[name].argmax() + 1 if defined else None
    for k in sorted(set(analysis.top_k)):
        curves[f"top{k}"] = (rank <= k).mean(1)
        measures[f"top{k}_mean"] = curves[f"top{k}"].mean()
    return curves, measures
