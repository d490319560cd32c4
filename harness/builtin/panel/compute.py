"""Runs the `panel` analysis: gathers tables from the `caz` analysis, and tests them."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from analyses import panel as statistics
from analyses.caz.metrics import Floats
from analyses.panel.inference import Draws, concept_means
from harness.analysis import Context, Result
from harness.builtin.panel import Panel, untuned
from harness.builtin.panel.cases import Cases
from harness.builtin.panel.pairs import align_pair, comparable_pairs, compare_with_base, pool_pairs
from harness.builtin.panel.words import word_tables
from harness.work.unit import Output, Stored, Unit, Worker

Row = dict[str, Any]


def run(panel: Panel, context: Context) -> Result:
    everything, cases = Cases(context, list(context.models)), Cases(context, untuned(context))
    draws = Draws(context.seed, panel.draws, panel.level)
    clustering, excess = word_tables(cases, panel.version)
    pairs = _aligned_pairs(panel, cases, replace(draws, count=panel.refits))

    units = {
        prefix: Unit(statistic, panel.version, {"name": name, "arguments": [*arguments, draws]})
        for prefix, name, arguments in _tests(cases, clustering, excess)
    }
    units["alignment."] = Unit(
        pool_pairs, panel.version, {**_grouped(cases, pairs), "draws": draws}
    )
    for key, model in context.models.items():
        if model.base and model.base in context.models:
            both = {"base": everything.profiles(model.base), "tuned": everything.profiles(key)}
            inputs = {**both, "draws": draws}
            units[f"tuning.{key}."] = Unit(compare_with_base, panel.version, inputs)
    computed = context.compute("Panel statistics", list(units.values()))

    measures = {
        prefix + name: value
        for prefix, stored in zip(units, computed, strict=True)
        for name, value in stored["measures"].items()
    }
    measures["abstraction.outside_scale"] = panel.abstraction_scale is not None
    measures["decay.regions"] = cases.table("regions").mean()
    tables = {
        "models": list(_model_rows(cases)),
        "concepts": list(_concept_rows(cases, clustering, excess)),
        "pairs": list(_pair_rows(cases, pairs)),
    }
    return Result(measures, tables={name: rows for name, rows in tables.items() if rows})


def statistic(worker: Worker, name: str, arguments: list[Any]) -> Output:
    """Calls a function of `analyses.panel`."""
    return {"measures": asdict(getattr(statistics, name)(*arguments))}


def _tests(
    cases: Cases, clustering: Floats, excess: Floats
) -> Iterator[tuple[str, str, list[Any]]]:
    """The prefix of each test's measures, the name of its function, and its data."""
    concepts, layers, decay = cases.context.concepts, cases.sizes("layers"), cases.table("decay")
    yield "ordering.", "ordering", [cases.table("peak_depth")]
    ranks = np.array([concept.abstraction for concept in concepts.values()], float)
    yield "abstraction.", "abstraction", [cases.table("zone_share"), ranks]
    yield "decay.", "decay", [decay, clustering]
    last = np.array([[cases.measure(m, c, "peaks")[-1] for c in concepts] for m in cases.models])
    yield "decay.depth_", "case_correlation", [decay, 1 - last / layers[:, None]]
    yield "decay.words_", "case_correlation", [decay, clustering]
    yield "lexical.", "lexical", [excess]
    families = [cases.family(model) for model in cases.models]
    yield "families.", "families", [_multimodal(cases), families, cases.sizes("parameters")]


def _multimodal(cases: Cases) -> Floats:
    shares: Floats = (cases.table("regions") > 1).mean(1)
    return shares


def _is_rotated(cases: Cases, a: str, b: str) -> bool:
    return cases.family(a) != cases.family(b) and len(cases.context.concepts) > 1


def _aligned_pairs(panel: Panel, cases: Cases, refits: Draws) -> dict[tuple[str, str], Stored]:
    pairs = comparable_pairs(cases, panel.depths)
    units = [
        Unit(
            align_pair,
            panel.version,
            {
                "a": cases.profiles(a),
                "b": cases.profiles(b),
                "depths": panel.depths,
                "refits": refits if _is_rotated(cases, a, b) else None,
            },
        )
        for a, b in pairs
    ]
    return dict(zip(pairs, cases.context.compute("Alignment", units), strict=True))


def _grouped(cases: Cases, pairs: dict[tuple[str, str], Stored]) -> dict[str, list[Stored]]:
    groups: dict[str, list[Stored]] = {"rotated": [], "within": [], "across": []}
    for (a, b), stored in pairs.items():
        groups["within" if cases.family(a) == cases.family(b) else "across"].append(stored)
        if _is_rotated(cases, a, b):
            groups["rotated"].append(stored)
    return groups


def _model_rows(cases: Cases) -> Iterator[Row]:
    taus, shares = statistics.consensus_taus(cases.table("peak_depth")), _multimodal(cases)
    for model, tau, share in zip(cases.models, taus, shares, strict=True):
        size = cases.context.models[model].resolved.parameters
        about = {"model": model, "family": cases.family(model), "parameters": size}
        yield about | {"tau": tau, "multimodal_share": share}


def _concept_rows(cases: Cases, clustering: Floats, excess: Floats) -> Iterator[Row]:
    tables = {name: cases.table(name) for name in ("peak_depth", "zone_share", "decay")}
    tables |= {"word_clustering": clustering, "lexical_excess": excess}
    means = {name: concept_means(table) for name, table in tables.items()}
    for column, (key, concept) in enumerate(cases.context.concepts.items()):
        about = {"concept": key, "abstraction": concept.abstraction}
        yield about | {name: values[column] for name, values in means.items()}


def _pair_rows(cases: Cases, pairs: dict[tuple[str, str], Stored]) -> Iterator[Row]:
    rotated = {
        "delta": "delta",
        "shuffled_layers": "layer_null",
        "shuffled_concepts": "concept_null",
    }
    for (a, b), stored in pairs.items():
        row = {"first": a, "second": b, "unrotated": stored["unrotated"].mean()}
        is_rotated = _is_rotated(cases, a, b)
        yield row | {k: stored[name].mean() if is_rotated else None for k, name in rotated.items()}
