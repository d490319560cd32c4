"""The `caz` analysis: where along its depth each model separates each concept."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self

from pydantic import Field, StrictInt

from harness.analysis import Analysis, Context, Cost, Drawing, Measure, Result, Scope, Shown
from harness.builtin.caz.measures import declared
from harness.study import Replicates
from prereg.errors import InputError

FEW_CASES = 12
"""Up to this many models × concepts, each gets a panel of its own in the figures."""


class Caz(Analysis):
    """Separation, coherence and velocity by layer, the regions they form, and their directions."""

    reads: ClassVar[tuple[Literal["concepts", "corpus"], ...]] = ("concepts",)

    position: Literal["last", "mean", "first"] | StrictInt = "last"
    """The token whose activations stand for a text: a name, or an index."""
    final_norm: bool = False
    """Take the last layer after the final norm, as the author's library does."""
    embedding: bool = False
    """Also measure the separation of the embeddings, which are layer 0."""
    prominence: float = Field(0.005, ge=0, le=1)
    """The least prominence of a region's peak, as a share of the largest separation."""
    valley: float = Field(0.03, ge=0, le=1)
    """Regions merge across a valley shallower than this share of the largest separation."""
    distance: int = Field(2, ge=1)
    """The least number of layers from one peak to the next."""
    smoothing: int | None = Field(None, ge=1)
    """The velocity's half-window k; by default max(1, ⌊L/24⌋)."""
    entry: float = Field(0.5, ge=0, lt=1)
    """The velocity zone opens where velocity stays above this share of its maximum."""
    handoff_threshold: float | None = Field(0.1, gt=0, le=1)
    """A direction has settled where 1 − |DS| is under this; null takes the next layer."""
    held_out: float = Field(0.3, gt=0, lt=1)
    """The share of topics that directions are evaluated on, and not fitted on."""
    bootstrap: Replicates = 1000
    """How often the topics are resampled."""
    reach: int = Field(1, ge=0)
    """A region survives in a replicate that has a peak within this many layers of its own."""
    permutations: Replicates = 1000
    """How often labels are swapped for the floor."""

    def measures(self, scope: Scope) -> Iterable[Measure]:
        if not scope.concepts:
            raise InputError("analyses.caz needs at least one entry under `concepts`.")
        for key, model in scope.models.items():
            if model.resolved.layers < 2:
                raise InputError(f"models.{key} has one layer, and a profile needs at least two.")
        return declared(scope, self.embedding)

    def run(self, context: Context) -> Result:
        from harness.builtin.caz.compute import run

        return run(self, context)

    def small(self) -> Self:
        return self.model_copy(update={"bootstrap": 20, "permutations": 20})

    def cost(self, scope: Scope, model: str, pair_tokens: int) -> Cost:
        size = scope.models[model].resolved
        # A concept that takes all the pairs of its file is counted at the paper's size.
        pairs = [concept.pairs or 250 for concept in scope.concepts.values()]
        bytes_a_pair = 2 * 4 * size.layers * size.width
        return Cost(
            operations=2 * max(0, size.parameters - size.vocabulary * size.width) * pair_tokens,
            memory=4 * max(pairs) * bytes_a_pair,
            disk=(sum(pairs) + 2 * len(pairs)) * bytes_a_pair,
        )

    def method(self, scope: Scope) -> str:
        token = {"last": "last token", "first": "first token", "mean": "mean over its tokens"}
        where = token.get(str(self.position), f"token at index {self.position}")
        norm = "after" if self.final_norm else "before"
        return (
            f"Each text was represented by the {where} at every block's output, the last taken "
            f"{norm} the final norm. Separation, coherence, velocity and scored regions follow "
            f"Henry (2026), with a prominence floor of {100 * self.prominence:g}% and a valley "
            f"threshold of {100 * self.valley:g}% of the largest separation. Intervals come from "
            f"{self.bootstrap} bootstrap replicates over topics, recentred on the estimate, and "
            f"the floor from {self.permutations} swaps of whole topics' labels. Probes were scored "
            f"on {100 * self.held_out:g}% of the topics, and fitted on the rest."
        )

    def figures(self, scope: Scope, shown: Shown) -> Iterable[Drawing]:
        from harness.builtin.caz.figures import drawings

        return drawings(scope, shown)
