"""Comparisons of two models: alignment across families, and a tuned model against its base."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from itertools import combinations

import numpy as np

from analyses import panel
from analyses.panel.inference import crossed_interval, mean_of
from analyses.panel.procrustes import Aligned, distinguishes
from harness.builtin.panel.cases import Cases, directions
from harness.work.unit import Output, Stored, Worker

TUNING = {"depth": "peak_depth", "separation": "peak_separation", "region": "regions"}


def comparable_pairs(cases: Cases, depths: Sequence[float]) -> list[tuple[str, str]]:
    """Those of equal width, and deep enough to have a layer of its own for each depth."""
    size = {model: cases.context.models[model].resolved for model in cases.models}
    return [
        (a, b)
        for a, b in combinations(cases.models, 2)
        if size[a].width == size[b].width
        and distinguishes(min(size[a].layers, size[b].layers), depths)
    ]


def align_pair(
    worker: Worker,
    a: list[Stored],
    b: list[Stored],
    depths: list[float],
    refits: panel.Draws | None,
) -> Output:
    """Δ without a rotation, and, where there are `refits`, the fields of `Aligned`."""
    models = directions(a), directions(b)
    rotated = asdict(panel.align(*models, refits, depths)) if refits else {}
    return {"unrotated": panel.unrotated_delta(*models, depths), **rotated}


def pool_pairs(
    worker: Worker,
    rotated: list[Stored],
    within: list[Stored],
    across: list[Stored],
    draws: panel.Draws,
) -> Output:
    aligned = [Aligned(*(pair[field.name] for field in fields(Aligned))) for pair in rotated]
    measures = asdict(panel.alignment(aligned, draws))
    for name, pairs in {"within": within, "across": across}.items():
        measures[f"unrotated_{name}"] = mean_of(np.array([pair["unrotated"] for pair in pairs]))
    return {"measures": measures}


def compare_with_base(
    worker: Worker, base: list[Stored], tuned: list[Stored], draws: panel.Draws
) -> Output:
    results = [(a["measures"], b["measures"]) for a, b in zip(base, tuned, strict=True)]
    shifts = {
        name: np.array([after[measure] - before[measure] for before, after in results], float)
        for name, measure in TUNING.items()
    }
    measures = {f"{name}_shift": mean_of(shift) for name, shift in shifts.items()}
    interval = crossed_interval([shifts["depth"][None]], np.mean, draws, "tuning")
    measures["depth_low"], measures["depth_high"] = interval
    a, b = directions(base), directions(tuned)
    measures["cosine"] = mean_of((a * b).sum(-1).clip(-1, 1)) if a.shape == b.shape else np.nan
    return {"measures": measures}
