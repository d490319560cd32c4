"""The work unit that ablates one concept in one model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analyses.ablation import Intervention, damage, each_layer, questions, suppression
from analyses.caz import Profile, profile
from analyses.caz.metrics import Floats
from analyses.errors import NonFinite, NonFiniteText
from analyses.resampling import generator
from harness.builtin.ablation import Ablation
from harness.builtin.caz import Caz
from harness.builtin.caz.activations import Texts, joined
from harness.builtin.caz.case import detector
from harness.work.unit import Output, Stored, Worker

Groups = Mapping[str, Sequence[Intervention]]
Effects = Mapping[str, Floats]
"""By group, the suppression from each of its interventions."""


@dataclass(frozen=True)
class Sample:
    fitted: NDArray[np.bool_]
    """Marks the pairs that directions are fitted on."""
    rows: NDArray[np.int64]
    """The pairs to evaluate on, whose texts follow."""
    texts: Texts
    documents: list[list[int]]


def ablate_case(
    worker: Worker,
    ablation: Ablation,
    caz: Caz,
    caz_version: int,
    chunks: Sequence[Stored],
    sample: Sample,
    concept: str,
    seed: int,
) -> Output:
    """The case's `measures`, `curves`, rows of `gentle` regions, and one `control`.

    It reruns the detector on the fitted pairs, so `caz_version` is there to enter the unit's key.
    """
    model, texts = worker.model, sample.texts
    classes = joined(chunks)
    positive, negative = (side[sample.fitted] for side in classes)
    found = profile(positive, negative, detector(caz))
    region, settled = questions.compared_region(found, caz.handoff_threshold)
    contenders = questions.contenders(positive, negative, region, settled, ablation.deep)
    sweep = each_layer(found.directions)
    groups = {"sweep": sweep, **contenders, **_random_groups(found, ablation, concept, seed)}

    with _naming(
        [f"{at}: the {side} text" for side in ("positive", "negative") for at in texts.origins]
    ):
        suppressed = suppression(
            model,
            list(chain(*groups.values())),
            texts.positive,
            texts.negative,
            position=caz.position,
            memory=worker.memory,
        )
    with _naming([f"corpus: evaluation document {n + 1}" for n in range(len(sample.documents))]):
        damages = damage(model, sweep, sample.documents, memory=worker.memory)
    curves = {
        "geometric": suppressed.geometric[: model.layers],
        "behavioural": suppressed.behavioural[: model.layers],
        "damage": damages,
    }
    effects = _by_group(groups, getattr(suppressed, ablation.effect))
    gentle = list(_gentle_rows(found, effects, ablation.far))
    measures = _sweep_measures(curves, found.peak, ablation) | {
        "gentle_tested": sum(row["causal"] is not None for row in gentle),
        "gentle_causal": sum(row["causal"] is True for row in gentle),
        "handoff_layer": settled,
        **_comparison({name: effects[name] for name in contenders}),
    }
    stored = np.concatenate([side[sample.rows, -1] for side in classes])
    error = np.linalg.norm(suppressed.clean - stored) / np.linalg.norm(stored)
    # Batches of another shape round differently, and Pythia amplifies that several hundred times.
    control = [error, 4 * model.tolerance]
    return {"measures": measures, "curves": curves, "gentle": gentle, "control": control}


def _gentle_peaks(found: Profile) -> list[int]:
    return [region.peak for region in found.regions if region.strength == "gentle"]


def _random_groups(found: Profile, ablation: Ablation, concept: str, seed: int) -> Groups:
    shape = (ablation.random_directions, found.directions.shape[1])
    return {
        f"random {peak}": [
            {peak: u}
            for u in generator(seed, "random directions", concept, peak).normal(size=shape)
        ]
        for peak in _gentle_peaks(found)
    }


def _by_group(groups: Groups, values: Floats) -> Effects:
    ends = np.cumsum([len(group) for group in groups.values()])
    return dict(zip(groups, np.split(values, ends[:-1]), strict=True))


def _gentle_rows(found: Profile, effects: Effects, far: int) -> Iterator[dict[str, Any]]:
    sweep = effects["sweep"]
    rivals = questions.far_layers(sweep, [region.peak for region in found.regions], far)
    for peak in _gentle_peaks(found):
        random = effects[f"random {peak}"]
        yield {
            "peak": peak,
            "suppression": sweep[peak - 1],
            "best_random": random.max(),
            "far_layers": len(rivals),
            "best_far": rivals.max() if rivals.size else np.nan,
            "causal": questions.is_causal(sweep[peak - 1], random, rivals),
        }


def _sweep_measures(curves: Effects, peak: int, ablation: Ablation) -> dict[str, Any]:
    best = questions.best_layer(curves["behavioural"], curves["damage"])
    persistence = questions.persistence(curves[ablation.effect], peak)
    return {
        "best_layer": best,
        "best_depth": best and best / len(curves["damage"]),
        "best_behavioural": best and curves["behavioural"][best - 1],
        "best_damage": best and curves["damage"][best - 1],
        "peak_layer": peak,
        "peak_geometric": curves["geometric"][peak - 1],
        "peak_behavioural": curves["behavioural"][peak - 1],
        "persistence": persistence,
        "redundant": None if np.isnan(persistence) else persistence >= ablation.redundant,
    }


def _comparison(effects: Effects) -> dict[str, float]:
    by = {
        f"by_{name}": values.mean() if values.size else np.nan for name, values in effects.items()
    }
    return by | {
        "handoff_over_peak": by["by_handoff"] - by["by_peak"],
        "handoff_over_control": by["by_handoff"] - by["by_control"],
    }


@contextmanager
def _naming(names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except NonFiniteText as error:
        raise NonFinite(f"{names[error.index]} {error.problem}.") from error
