"""Failures of the machinery that runs units, as opposed to those of a unit."""


class WorkError(OSError):
    """The run cannot go on, and its finished units are kept. The message is meant for the user."""
