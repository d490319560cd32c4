"""A claim and the rules that decide it."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from prereg.canonical import Frozen
from prereg.rules.syntax import normalise

Rule = Annotated[str, AfterValidator(normalise)]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Prediction(Frozen):
    claim: Words
    supported_if: Rule
    partly_if: Rule | None = None
    refuted_if: Rule | None = None
    testable_if: dict[str, Rule] = {}
    """Gates, each under the reason that is shown when it fails."""
    conclusive_if: dict[str, Rule] = {}
    exploratory: bool = False
    confirmatory_if: dict[str, Rule] = {}
    """Gates on the design; where one fails, the verdict is exploratory."""

    def outcomes(self) -> dict[str, str]:
        """The rules that it has for support and refutation, by field, in the order they apply."""
        fields = ("supported_if", "partly_if", "refuted_if")
        return {field: rule for field in fields if (rule := getattr(self, field))}

    def gates(self) -> list[tuple[str, str, str]]:
        """The field, reason and rule of each gate, in the order they apply."""
        fields = ("testable_if", "conclusive_if", "confirmatory_if")
        return [
            (field, reason, rule)
            for field in fields
            for reason, rule in sorted(getattr(self, field).items())
        ]

    def rules(self) -> list[str]:
        return [*(rule for _, _, rule in self.gates()), *self.outcomes().values()]
