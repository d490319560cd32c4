"""Errors whose message is meant for the user."""


class BadInput(ValueError):
    """A model, text or parameter that an analysis cannot take."""


class NonFinite(ArithmeticError):
    """A model produced NaN or infinity. Rows are never dropped, so the analysis stops."""
