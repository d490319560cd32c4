"""The `ablation` analysis: what each model loses when a concept's direction is removed."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, Self, cast

from pydantic import Field

from harness.analysis import Analysis, Context, Cost, Drawing, Measure, Result, Scope, Shown
from harness.builtin.ablation.measures import declared
from harness.builtin.caz import Caz
from harness.study import Replicates
from prereg.errors import InputError


class Ablation(Analysis):
    """Suppression and damage by layer, and the causal tests of regions and of directions."""

    reads: ClassVar[tuple[Literal["concepts", "corpus"], ...]] = ("concepts", "corpus")

    pairs: int = Field(32, ge=2)
    """The most pairs of a concept to evaluate on, drawn from the topics that `caz` holds out."""
    documents: int = Field(8, ge=1)
    """The most evaluation documents of the corpus to measure damage on."""
    effect: Literal["geometric", "behavioural"] = "geometric"
    """The suppression that judges gentle regions, directions and persistence."""
    random_directions: int = Field(19, ge=1, le=1000)
    """How many a gentle region must beat. With 19, chance does so one time in twenty."""
    far: int = Field(2, ge=1)
    """A layer is a control for gentle regions if it is at least this far from every peak."""
    deep: float = Field(0.85, ge=0, le=1)
    """Past this depth a handoff is ablated at one layer, and not at three."""
    redundant: float = Field(0.8, gt=0)
    """The least persistence at which a concept's encoding counts as redundant."""
    draws: Replicates = 9999
    """How often the null of `optimum.p` turns the best layers."""
    level: float = Field(0.05, gt=0, lt=1)
    """`optimum.p` is undefined where it cannot fall below this."""

    def needs(self) -> Sequence[str]:
        return ("caz",)

    def measures(self, scope: Scope) -> Iterable[Measure]:
        if scope.corpus is None or scope.corpus.eval == 0:
            raise InputError(
                "analyses.ablation measures damage on unrelated text, so it needs a `corpus` with "
                "`eval` of at least 1."
            )
        if caz_of(scope).final_norm:
            raise InputError(
                "analyses.ablation removes directions from the blocks' outputs, so it cannot use "
                "those of analyses.caz.final_norm, whose last is taken after the norm."
            )
        return declared(scope)

    def run(self, context: Context) -> Result:
        from harness.builtin.ablation.compute import run

        return run(self, context)

    def small(self) -> Self:
        sizes = {"pairs": 2, "documents": 1, "random_directions": 1, "draws": 99}
        return self.model_copy(update=sizes)

    def cost(self, scope: Scope, model: str, pair_tokens: int) -> Cost:
        size = scope.models[model].resolved
        head = size.vocabulary * size.width
        body = max(0, size.parameters - head)
        # A concept that takes all the pairs of its file is counted at the paper's size.
        drawn = [concept.pairs or 250 for concept in scope.concepts.values()]
        used = sum(min(self.pairs, caz_of(scope).held_out * pairs) for pairs in drawn)
        corpus = scope.corpus
        unrelated = len(drawn) * corpus.tokens * min(self.documents, corpus.eval) if corpus else 0
        # A pass runs half the blocks on average. One gentle region and six contenders are typical.
        passes = 1 + (size.layers + self.random_directions + 6) / 2
        on_pairs = passes * body * pair_tokens * used / sum(drawn)
        return Cost(
            operations=2 * (on_pairs + unrelated * (size.layers + 1) * (body / 2 + head)),
            memory=4 * 2 * 4 * max(drawn) * size.layers * size.width,
        )

    def method(self, scope: Scope) -> str:
        return (
            "Each layer's difference of means, fitted on the training topics, was projected out of "
            f"that block's output at every position. Suppression was measured on up to "
            f"{self.pairs} held-out pairs a concept, as the loss of separation at the last layer "
            "(geometric) and of Jensen–Shannon divergence between the classes' mean next-token "
            "distributions (behavioural); damage is the mean KL divergence from the clean model on "
            f"up to {self.documents} unrelated documents. A gentle region was causal if its "
            f"{self.effect} suppression beat {self.random_directions} random directions and "
            f"every layer at least {self.far} from any peak. Handoff, peak and PCA directions "
            "were compared on equal numbers of ablated layers. Regions, peaks and handoffs came "
            "from the training topics. Best layers were tested against the velocity zones by "
            f"turning them round whole models, and whole concepts, {self.draws} times each."
        )

    def figures(self, scope: Scope, shown: Shown) -> Iterable[Drawing]:
        from harness.builtin.ablation.figures import drawings

        return drawings(self, scope, shown)


def caz_of(scope: Scope) -> Caz:
    return cast(Caz, scope.analyses["caz"])
