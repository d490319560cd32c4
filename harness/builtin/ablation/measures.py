"""What the `ablation` analysis measures. With fewer than five topics all of it is undefined."""

from collections.abc import Iterator
from dataclasses import replace

from harness.analysis import Measure, Scope

CONTENDERS = {
    "handoff": "each layer's direction in the window around the handoff",
    "control": "the handoff's window moved one layer down and one up, on average",
    "peak": "each layer's direction in an equal window around the region's peak",
    "delta_pca": "the region's delta-PCA direction in the peak's window",
    "windowed_pca": "the region's windowed-PCA direction in the peak's window",
}


def declared(scope: Scope) -> Iterator[Measure]:
    for key, model in scope.models.items():
        for concept in scope.concepts:
            for one in of_a_case(model.resolved.layers):
                yield replace(one, name=f"{key}.{concept}.{one.name}")
        yield from (replace(one, name=f"{key}.{one.name}") for one in _of_a_model())
    yield from (
        _share("gentle_causal_share", "The share of all tested gentle regions that are causal."),
        _share("mha_handoff_share", "The share of MHA models that prefer the handoff."),
        _share("gqa_handoff_share", "The share of GQA models that prefer the handoff."),
        _share(
            "attention_p",
            "Fisher's one-sided p that MHA models prefer the handoff more often than GQA models; "
            "undefined with too few models to reach 0.05.",
        ),
    )


def of_a_case(layers: int) -> Iterator[Measure]:
    regions = max(1, (layers - 1) // 2)
    best = "The layer with the most behavioural suppression for its damage, if any suppresses."
    yield from (
        Measure("best_layer", best, "int", 1, layers),
        Measure("best_depth", "`best_layer` over the number of layers.", low=1 / layers, high=1),
        Measure("best_behavioural", "Behavioural suppression at `best_layer`.", low=0, high=1),
        Measure("best_damage", "Damage at `best_layer`, in nats.", low=0),
        Measure("peak_geometric", "Geometric suppression at the CAZ peak, below L.", high=1),
        Measure("peak_behavioural", "Behavioural suppression at the CAZ peak.", high=1),
        Measure("persistence", "The median suppression after the CAZ peak over that at it."),
        Measure("redundant", "Whether `persistence` reaches the threshold; sparse if not.", "bool"),
        Measure("gentle_tested", "How many gentle regions had both controls.", "int", 0, regions),
        Measure("gentle_causal", "How many of them beat both.", "int", 0, regions),
        Measure(
            "handoff_layer", "The handoff of the highest region that has one.", "int", 2, layers
        ),
        Measure("handoff_over_peak", "`by_handoff` − `by_peak`."),
        Measure("handoff_over_control", "`by_handoff` − `by_control`."),
    )
    for name, what in CONTENDERS.items():
        yield Measure(f"by_{name}", f"Suppression from ablating {what}.", high=1)


def _of_a_model() -> Iterator[Measure]:
    yield _share("handoff_share", "The share of compared concepts where handoff beats peak.")
    yield Measure("prefers_handoff", "Whether `handoff_share` is above a half.", "bool")
    yield _share("redundant_share", "The share of classified concepts that are redundant.")


def _share(name: str, meaning: str) -> Measure:
    return Measure(name, meaning, low=0, high=1)
