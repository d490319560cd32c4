"""Errors whose message is meant for the user."""


class BadInput(ValueError):
    """A model, text or parameter that an analysis cannot take."""


class NonFinite(ArithmeticError):
    """A model produced NaN or infinity. Rows are never dropped, so the analysis stops."""


class TextError(Exception):
    """What is wrong with one text of a list. A caller who knows its origin can name that."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"The text at index {self.index} {self.problem}."


class BadText(TextError, BadInput):
    pass


class NonFiniteText(TextError, NonFinite):
    pass
