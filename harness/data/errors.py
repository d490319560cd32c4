"""The ways in which a source fails before any of it is read."""

from prereg.errors import InputError

PAIRS_LIMIT = 100 * 10**6
CORPUS_LIMIT = 10**9
"""In bytes, both as stored and unpacked."""


class Unreachable(InputError):
    """A remote source cannot be had from here."""


class NotFound(Unreachable):
    """The server answered that it has no such file."""


def check_size(name: str, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise InputError(
            f"{name} holds more than the limit of {limit / 10**6:,g} MB. "
            "Save the part that the study needs as a file of its own."
        )
