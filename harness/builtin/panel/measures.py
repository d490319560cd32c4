"""What the `panel` analysis measures."""

from collections.abc import Iterator, Sequence

from harness.analysis import Measure, Scope


def declared(scope: Scope, untuned: Sequence[str]) -> Iterator[Measure]:
    models, concepts = len(untuned), len(scope.concepts)
    yield from _ordering(models, concepts)
    yield from _abstraction(concepts)
    yield from _decay(concepts)
    yield from _alignment(models)
    yield from _lexical(models * concepts)
    yield from _families(models)
    for key in scope.models:
        if key not in untuned:
            yield from _tuning(f"tuning.{key}")


def _count(name: str, meaning: str, most: int) -> Measure:
    return Measure(name, meaning, "int", 0, most)


def _share(name: str, meaning: str) -> Measure:
    return Measure(name, meaning, low=0, high=1)


def _signed(name: str, meaning: str, most: float = 1) -> Measure:
    return Measure(name, meaning, low=-most, high=most)


def _ordering(models: int, concepts: int) -> Iterator[Measure]:
    yield _count("ordering.models", "Models whose concepts do not all peak at one layer.", models)
    yield Measure("ordering.concepts", "How many concepts are ordered.", "int", concepts, concepts)
    yield _signed(
        "ordering.tau", "Median Kendall τ of a model's peak depths with the others' mean."
    )
    yield _share("ordering.positive", "The share of models whose τ is above 0.")
    yield _share("ordering.p", "p of `tau`, permuting concepts within each model.")


def _abstraction(concepts: int) -> Iterator[Measure]:
    yield _count("abstraction.concepts", "Concepts with a rank and a velocity zone.", concepts)
    yield Measure("abstraction.outside_scale", "Whether the ranks name an outside scale.", "bool")
    yield _signed("abstraction.rho", "Spearman ρ of a concept's mean `zone_share` with its rank.")
    yield _share("abstraction.p", "p of `rho`, permuting concepts.")


def _decay(concepts: int) -> Iterator[Measure]:
    yield Measure("decay.regions", "The mean number of scored regions in a case.", low=1)
    yield _count("decay.concepts", "Concepts with at least two words.", concepts)
    yield _signed("decay.r", "Pearson r of concepts' mean decay with their unembeddings' cosine.")
    yield _share("decay.p", "p of `r`, permuting concepts.")
    predictors = {"depth": "the depth left after the last peak", "words": "unembeddings' cosine"}
    for name, predictor in predictors.items():
        yield _signed(f"decay.{name}_r", f"Pearson r, over cases, of decay with {predictor}.")
        for end in ("low", "high"):
            yield _signed(f"decay.{name}_{end}", f"The {end} end of `{name}_r`'s 95% interval.")


def _alignment(models: int) -> Iterator[Measure]:
    pairs = models * (models - 1) // 2
    yield _count("alignment.pairs", "Pairs of equal width from different families.", pairs)
    yield _signed("alignment.delta", "Δ: matched − mismatched cosine of held-out concepts.", 2)
    for end in ("low", "high"):
        yield _signed(f"alignment.{end}", f"The {end} end of Δ's 95% interval.", 2)
    yield _share("alignment.positive", "The share of pairs × concepts whose Δ is above 0.")
    for what in ("layers", "concepts"):
        yield _signed(f"alignment.shuffled_{what}", f"Mean Δ, refitted on shuffled {what}.", 2)
        yield _share(f"alignment.p_{what}", f"p of Δ against the refits on shuffled {what}.")
    for where in ("within", "across"):
        yield _signed(f"alignment.unrotated_{where}", f"Δ with no rotation, {where} families.", 2)


def _lexical(cases: int) -> Iterator[Measure]:
    yield _count("lexical.cases", "Cases with several regions, whose concept has words.", cases)
    yield _signed(
        "lexical.difference",
        "Mean absolute cosine with the words' embeddings, at the shallowest less the deepest peak.",
    )
    yield _share("lexical.p", "p of `difference`, flipping the signs of whole concepts.")


def _families(models: int) -> Iterator[Measure]:
    yield _count("families.count", "How many families there are.", models)
    yield _count("families.sizes", "The most sizes that one family has.", models)
    yield _share("families.between", "The share of variance in multimodality between families.")
    yield _share("families.p", "p of `between`, permuting family labels.")
    yield _signed("families.size_r", "Pearson r of the multimodal share with log parameters.")


def _tuning(prefix: str) -> Iterator[Measure]:
    change = "Tuned less base, as a mean over concepts:"
    yield _signed(f"{prefix}.depth_shift", f"{change} the peak's depth.")
    for end in ("low", "high"):
        yield _signed(f"{prefix}.depth_{end}", f"The {end} end of `depth_shift`'s 95% interval.")
    yield Measure(f"{prefix}.separation_shift", f"{change} the separation at the peak.")
    yield Measure(f"{prefix}.region_shift", f"{change} the number of regions.")
    yield _signed(f"{prefix}.cosine", "Mean cosine with the base's directions, layer by layer.")
