"""The work unit that turns one model's activations for one concept into its results."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analyses.caz import Detector, Profile, directions, metrics, permutation_floor, profile
from analyses.caz.metrics import Activations
from analyses.caz.uncertainty import Interval, Stability, stability
from analyses.errors import BadInput
from analyses.resampling import generator
from harness.builtin.caz import Caz
from harness.builtin.caz.activations import joined
from harness.work.unit import Output, Stored, Worker

Classes = tuple[Activations, Activations]


def detector(caz: Caz) -> Detector:
    return Detector(caz.prominence, caz.valley, caz.distance, caz.smoothing, caz.entry)


def profile_case(
    worker: Worker,
    caz: Caz,
    chunks: Sequence[Stored],
    concept: str,
    topics: list[str],
    held_out: NDArray[np.bool_] | None,
    seed: int,
) -> Output:
    """The directions as arrays, and the case's `measures`, `curves` and `regions` as JSON."""
    classes = joined(chunks)
    found = profile(*classes, detector(caz))
    rng = generator(seed, "caz bootstrap", concept)
    stable = stability(*classes, topics, caz.bootstrap, rng, detector(caz), caz.reach)
    rng = generator(seed, "caz floor", concept)
    floor = permutation_floor(*classes, topics, caz.permutations, rng)

    measures = _point_measures(found, caz) | _interval_measures(stable)
    measures |= {"peak_floor": floor.peak if floor else None, "probe_accuracy": None}
    names = ("separation", "coherence", "velocity", "directional_stability")
    curves = {name: getattr(found, name) for name in names}
    if stable:
        curves["separation_low"], curves["separation_high"] = stable.band
    if floor:
        curves["floor"] = floor.by_layer
    fitted = classes
    if held_out is not None:
        fitted = _rows(classes, ~held_out)
        accuracy = directions.probe_accuracy(fitted, _rows(classes, held_out))
        curves["probe_accuracy"] = accuracy
        measures["probe_accuracy"] = accuracy[metrics.separation(*fitted).argmax()]
    if caz.embedding:
        measures["embedding_separation"] = _embedding_separation(joined(chunks, "_embedding"))
    return {
        "measures": measures,
        "curves": curves,
        "regions": _region_rows(found, stable),
        **_directions(found, fitted, caz),
    }


def _rows(classes: Classes, chosen: NDArray[np.bool_]) -> Classes:
    return classes[0][chosen], classes[1][chosen]


def _point_measures(found: Profile, caz: Caz) -> dict[str, Any]:
    layers, zone = len(found.separation), found.zone
    return {
        "peak": found.peak,
        "peak_depth": found.peak / layers,
        "peak_separation": found.separation[found.peak - 1],
        "peak_coherence": found.coherence[found.peak - 1],
        "peaks": [region.peak for region in found.regions],
        "regions": len(found.regions),
        "fixed_regions": len(found.fixed_regions),
        "gentle_regions": sum(region.strength == "gentle" for region in found.regions),
        "zone_start": zone.start if zone else None,
        "zone_end": zone.end if zone else None,
        "zone_share": (zone.end - zone.start + 1) / layers if zone else None,
        "handoff": directions.handoff(found.directions, found.dominant.end, caz.handoff_threshold),
        "decay": found.decay,
        "shallow_deep_cosine": found.shallow_deep_cosine,
    }


def _interval_measures(stable: Stability | None) -> dict[str, Any]:
    def width(name: str) -> int | None:
        interval: Interval | None = getattr(stable, name) if stable else None
        return interval[1] - interval[0] if interval else None

    low, high = stable.peak if stable and stable.peak else (None, None)
    widths = {f"{name}_width": width(name) for name in ("peak", "zone_start", "zone_end")}
    return {"peak_low": low, "peak_high": high, **widths}


def _region_rows(found: Profile, stable: Stability | None) -> list[dict[str, Any]]:
    rows = []
    for index, region in enumerate(found.regions):
        derived = ("width", "asymmetry", "strength", "kind")
        row = asdict(region) | {name: getattr(region, name) for name in derived}
        followed = stable.regions[index] if stable else None
        row["survival"] = followed.survival if followed else None
        for name in ("start", "peak", "end"):
            interval = getattr(followed, name) if followed else (None, None)
            row[f"{name}_low"], row[f"{name}_high"] = interval
        rows.append(row)
    return rows


def _directions(found: Profile, fitted: Classes, caz: Caz) -> dict[str, Any]:
    """For steering. All but `all_pairs` and its cosines come from the fitted topics alone.

    So do the `layers` that they are taken at, which can differ from the measures'.
    """
    own = profile(*fitted, detector(caz))
    start, end = own.dominant.start, own.dominant.end
    handoff = directions.handoff(own.directions, end, caz.handoff_threshold)
    saved = {
        "all_pairs": found.directions,
        "layer_cosines": directions.layer_cosines(found.directions),
        "difference_of_means": own.directions,
        "layers": {"peak": own.peak, "handoff": handoff, "start": start, "end": end},
        "peak": own.directions[own.peak - 1],
        "delta_pca": directions.delta_pca(*fitted, start, end),
        "windowed_pca": directions.windowed_pca(*fitted, start, end),
    }
    return saved | ({"handoff": own.directions[handoff - 1]} if handoff else {})


def _embedding_separation(classes: Classes) -> float | None:
    try:
        return float(metrics.separation(*metrics.checked(*classes))[0])
    except BadInput:
        # Texts that all end on one token have one embedding there, which is no fault of theirs.
        return None
