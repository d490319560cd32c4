"""Runs the `ablation` analysis: one unit a model and concept, then the summaries over them."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from analyses.ablation.questions import cohort_p
from analyses.panel import Draws
from analyses.resampling import generator
from harness.analysis import Context, Result
from harness.builtin.ablation import Ablation, caz_of
from harness.builtin.ablation.case import Sample, ablate_case
from harness.builtin.ablation.measures import declared
from harness.builtin.caz.activations import Texts
from harness.builtin.panel import untuned
from harness.builtin.panel.cases import Cases
from harness.builtin.panel.compute import statistic
from harness.work.unit import Stored, Unit

CONTROL = "clean passes reproduce the extracted activations"


def run(ablation: Ablation, context: Context) -> Result:
    held_out = context.results["caz"].shared["held_out"]
    cases = [
        (m, c) for m, c in product(context.models, context.concepts) if held_out[c] is not None
    ]
    stored = context.compute("Ablation", [_unit(ablation, context, *case) for case in cases])

    result = Result(measures={measure.name: None for measure in declared(context)})
    result.tables["gentle_regions"] = []
    for case, one in zip(cases, stored, strict=True):
        _add_case(result, *case, one)
    for model in context.models:
        _add_model(result, model, context.concepts)
    _add_cohorts(result, context)
    _add_gentle_shares(result)
    _add_optimum(result, ablation, context)
    return result


def _unit(ablation: Ablation, context: Context, model: str, concept: str) -> Unit:
    shared = context.results["caz"].shared
    held_out = shared["held_out"][concept]
    rng = generator(context.seed, "ablation pairs", concept)
    rows = np.sort(rng.permutation(np.flatnonzero(held_out))[: ablation.pairs])
    pairs = [context.pairs[concept][row] for row in rows]
    texts = Texts(
        positive=[pair.positive for pair in pairs],
        negative=[pair.negative for pair in pairs],
        origins=[pair.origin for pair in pairs],
    )
    documents = [one.token_ids for one in context.documents[model].eval[: ablation.documents]]
    inputs = {
        # What only the summaries read stays out of the key.
        "ablation": ablation.model_copy(update={"models": None, "draws": 0, "level": 0.0}),
        "caz": caz_of(context).model_copy(update={"models": None}),
        "caz_version": caz_of(context).version,
        "chunks": shared["activations"][model][concept],
        "sample": Sample(~held_out, rows, texts, documents),
        "concept": concept,
        "seed": context.seed,
    }
    label = f"models.{model}, concepts.{concept}"
    return Unit(ablate_case, ablation.version, inputs, context.weights[model], label)


def _add_case(result: Result, model: str, concept: str, stored: Stored) -> None:
    for name, value in stored["measures"].items():
        result.measures[f"{model}.{concept}.{name}"] = _defined(value)
    for name, curve in stored["curves"].items():
        result.curves[f"{model}.{concept}.{name}"] = [_rounded(value) for value in curve]
    for row in stored["gentle"]:
        rounded = {name: _rounded(value) for name, value in row.items()}
        result.tables["gentle_regions"].append({"model": model, "concept": concept, **rounded})
    result.artifacts[f"{model}/{concept}/ablation.safetensors"] = stored
    control = tuple(stored["control"])
    result.controls[model, CONTROL] = max(control, result.controls.get((model, CONTROL), control))


def _add_model(result: Result, model: str, concepts: Iterable[str]) -> None:
    def values(name: str) -> list[Any]:
        found = (result.measures[f"{model}.{concept}.{name}"] for concept in concepts)
        return [value for value in found if value is not None]

    share = _share(lead > 0 for lead in values("handoff_over_peak"))
    result.measures[f"{model}.handoff_share"] = share
    result.measures[f"{model}.prefers_handoff"] = None if share is None else share > 0.5
    result.measures[f"{model}.redundant_share"] = _share(values("redundant"))


def _add_cohorts(result: Result, context: Context) -> None:
    cohorts: dict[str, list[bool]] = {"MHA": [], "GQA": []}
    for key, model in context.models.items():
        if (prefers := result.measures[f"{key}.prefers_handoff"]) is not None:
            cohorts[model.resolved.attention].append(prefers)
    result.measures["attention_p"] = cohort_p(cohorts["MHA"], cohorts["GQA"])
    result.tables["attention_types"] = []
    for attention, cohort in cohorts.items():
        result.measures[f"{attention.lower()}_handoff_share"] = _share(cohort)
        row = {"attention": attention, "models": len(cohort), "prefer_handoff": sum(cohort)}
        result.tables["attention_types"].append(row)


def _add_gentle_shares(result: Result) -> None:
    tested = [row for row in result.tables["gentle_regions"] if row["causal"] is not None]
    result.measures["gentle_causal_share"] = _share(row["causal"] for row in tested)
    result.measures["gentle_chance_share"] = _share(1 / (row["far_layers"] + 1) for row in tested)


def _add_optimum(result: Result, ablation: Ablation, context: Context) -> None:
    """P1's statistic. In `panel` it would make every other prediction rest on this analysis."""
    cases = Cases(context, untuned(context))
    best = [
        [result.measures[f"{m}.{c}.best_layer"] for c in context.concepts] for m in cases.models
    ]
    tables = np.array(best, float), cases.table("zone_start"), cases.table("zone_end")
    arguments = [
        *tables,
        cases.sizes("layers"),
        Draws(context.seed, ablation.draws, ablation.level),
    ]
    unit = Unit(statistic, ablation.version, {"name": "optimum", "arguments": arguments})
    (stored,) = context.compute("Best layers against zones", [unit])
    for name, value in stored["measures"].items():
        result.measures[f"optimum.{name}"] = _defined(value)


def _share(outcomes: Iterable[float | None]) -> float | None:
    known = [outcome for outcome in outcomes if outcome is not None]
    return sum(known) / len(known) if known else None


def _defined(value: Any) -> Any:
    return None if isinstance(value, float) and np.isnan(value) else value


def _rounded(value: Any) -> Any:
    """Curves and tables go to git with six digits; the artifact keeps them all."""
    return _defined(float(f"{value:.6g}")) if isinstance(value, float) else value
