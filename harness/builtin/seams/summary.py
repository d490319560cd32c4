"""One CKA matrix and its bootstrap, as measures, curves and tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from analyses import seams
from analyses.seams.segmentation import Matrix
from analyses.seams.stability import Cuts
from harness.analysis import Result
from harness.builtin.seams import Seams
from harness.builtin.seams.measures import CUTS

LEAST_SHARE = 0.01
"""Rarer anatomies stay out of the record. The joint draws, an artifact, hold them all."""

COMPARED = (
    *("onset", "onset_low", "onset_high", "onset_depth", "null_onset_depth"),
    *("explained", "null_explained", "onset_sharpness", "onset_sharp"),
)
"""The columns of the table that sets models side by side."""


@dataclass(frozen=True)
class Draws:
    cuts: dict[int, Cuts]
    """By number of blocks. A row is the same replicate in each."""
    onsets: dict[str, Cuts]
    """Under each other scheme of resampling."""
    sharpness: Matrix
    """The ends of its interval at each layer, [2, L]."""


class Summary:
    def __init__(self, analysis: Seams, cka: Matrix, model_layers: int) -> None:
        self.analysis, self.cka, self.null = analysis, cka, seams.distance_only(cka)
        self.sealed = len(analysis.min_size)
        self.sharpness = seams.sharpness(cka)
        self.cuts: dict[int, tuple[int, ...]] = {}
        self.measures: dict[str, Any] = {}
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.details: dict[str, Any] = {"cka": cka.round(6), "sharp": analysis.sharp, "delta_q": {}}
        self.curves: dict[str, Any] = {
            "step": seams.steps(cka),
            "sharpness": self.sharpness,
            "cost_by_onset": seams.landscape(cka, analysis.min_size),
            "null_cost_by_onset": seams.landscape(self.null, analysis.min_size),
        }
        for k, sizes in analysis.anatomies(len(cka)).items():
            self._add_segmentation(k, sizes)
        self._add_cuts(model_layers)

    def add_robustness(self, full_vocabulary: Matrix, float16: Matrix | None) -> None:
        for name, cka in (("full_vocabulary", full_vocabulary), ("float16", float16)):
            if cka is not None:
                self.measures[f"onset_{name}"] = seams.segment(cka, self.analysis.min_size).cuts[0]

    def add_bootstrap(self, draws: Draws) -> None:
        self.curves["sharpness_low"], self.curves["sharpness_high"] = draws.sharpness
        sealed = zip(CUTS, self.cuts[self.sealed], draws.cuts[self.sealed].T, strict=False)
        for name, cut, drawn in sealed:
            self._set(f"{name}_", _interval(drawn), self._sharp(cut, draws))
            self.measures[f"{name}_share"] = np.mean(drawn == cut)
            self.curves[f"{name}_frequency"] = self._frequency(drawn)
        for scheme, drawn in draws.onsets.items():
            self._set(f"onset_{scheme}_", _interval(drawn))
            self.curves[f"onset_{scheme}_frequency"] = self._frequency(drawn)
        for k, cuts in draws.cuts.items():
            self._add_anatomies(k, cuts)
        for seam in sorted(set(self.analysis.predicted)):
            self._add_predicted(seam, draws)

    def add_to(self, result: Result, key: str) -> None:
        self.tables["onsets"] = [{name: self.measures.get(name) for name in COMPARED}]
        result.measures |= {f"{key}.{name}": value for name, value in self.measures.items()}
        result.curves |= {f"{key}.{name}": curve for name, curve in self.curves.items()}
        result.details[key] = self.details
        for name, rows in self.tables.items():
            result.tables.setdefault(name, []).extend({"model": key, **row} for row in rows)

    def _add_segmentation(self, k: int, sizes: list[int]) -> None:
        found, null = seams.segment(self.cka, sizes), seams.segment(self.null, sizes)
        self.cuts[k] = cuts = found.cuts
        self.details["delta_q"][k] = rises = seams.delta_q(self.cka, cuts)
        measures = {
            "cuts": list(cuts),
            "dominant": cuts[np.argmax(rises)],
            "cost": found.cost,
            "explained": seams.explained(self.cka, cuts),
            "smallest_gap": seams.smallest_gap(self.cka, cuts),
            "null_cuts": list(null.cuts),
            "null_explained": seams.explained(self.null, null.cuts),
        }
        self._set(f"k{k}.", measures)
        if k == self.sealed:
            self._set("", measures)
        self.tables["segmentations"].append({"blocks": k, **measures})
        means = pairwise(enumerate(seams.block_cka(self.cka, cuts)))
        for cut, rise, ((a, before), (b, after)) in zip(cuts, rises, means, strict=True):
            row = {"blocks": k, "cut": cut, "delta_q": rise, "sharpness": self.sharpness[cut - 1]}
            ckas = {"cka_before": before[a], "cka_across": before[b], "cka_after": after[b]}
            self.tables["seams"].append(row | ckas)

    def _add_cuts(self, model_layers: int) -> None:
        for name, cut in zip(CUTS, self.cuts[self.sealed], strict=False):
            self._set(name, {"": cut, "_depth": cut / model_layers})
            self.measures[f"{name}_sharpness"] = self.sharpness[cut - 1]
        null_onset = self.measures["null_cuts"][0]
        self._set("null_onset", {"": null_onset, "_depth": null_onset / model_layers})
        for seam in self.analysis.predicted:
            k = self.analysis.predicted_blocks
            [cut] = seams.nearest_cuts(np.array([self.cuts[k]]), seam)
            rise = self.details["delta_q"][k][self.cuts[k].index(cut)]
            sharpness = self.sharpness[seam - 1]
            self._set(f"L{seam}.", {"cut": cut, "delta_q": rise, "sharpness": sharpness})

    def _add_anatomies(self, k: int, cuts: Cuts) -> None:
        shares = seams.anatomy_frequency(cuts)
        self.measures[f"k{k}.share"] = shares.get(self.cuts[k], 0.0)
        self.curves[f"k{k}.seam_frequency"] = self._frequency(cuts)
        self.tables["anatomies"] += [
            {"blocks": k, "cuts": list(anatomy), "share": share}
            for anatomy, share in shares.items()
            if share >= LEAST_SHARE
        ]
        # The paper's third figure shows the segmentation with one block more than the sealed one.
        if k <= self.sealed + 1:
            marginals = [{"frequency": self._frequency(one), **_interval(one)} for one in cuts.T]
            self.details["marginals"] = marginals

    def _add_predicted(self, seam: int, draws: Draws) -> None:
        interval = _interval(seams.nearest_cuts(draws.cuts[self.analysis.predicted_blocks], seam))
        contained = {"contained": interval["low"] <= seam <= interval["high"]}
        shares = {f"k{k}_share": self._frequency(cuts)[seam - 1] for k, cuts in draws.cuts.items()}
        self._set(f"L{seam}.", interval, contained, self._sharp(seam, draws), shares)
        shown = ("cut", "low", "high", "delta_q", "sharpness", "sharp", *shares)
        row = {name: self.measures[f"L{seam}.{name}"] for name in shown}
        self.tables["predicted_seams"].append({"seam": seam, **row})

    def _sharp(self, layer: int, draws: Draws) -> dict[str, Any]:
        low, high = draws.sharpness[:, layer - 1]
        sharp = None if np.isnan(low) else low >= self.analysis.sharp
        return {"sharpness_low": low, "sharpness_high": high, "sharp": sharp}

    def _frequency(self, drawn: Cuts) -> Matrix:
        return seams.seam_frequency(drawn, len(self.cka))

    def _set(self, prefix: str, *groups: Mapping[str, Any]) -> None:
        self.measures |= {prefix + name: group[name] for group in groups for name in group}


def _interval(drawn: Iterable[int]) -> dict[str, int]:
    low, high = seams.stability_interval(list(drawn))
    return {"low": low, "high": high, "width": high - low}
