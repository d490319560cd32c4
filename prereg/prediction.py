"""A claim and the rules that decide it."""

from pydantic import Field

from prereg.canonical import Frozen


class Prediction(Frozen):
    claim: str = Field(min_length=1)
    supported_if: str
    partly_if: str | None = None
    refuted_if: str | None = None
    testable_if: dict[str, str] = {}
    """Gates, each under the reason that is shown when it fails."""
    conclusive_if: dict[str, str] = {}
    exploratory: bool = False
    confirmatory_if: dict[str, str] = {}
    """Gates on the design; where one fails, the verdict is exploratory."""
