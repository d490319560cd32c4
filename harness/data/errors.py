"""The ways in which a remote source fails."""

from prereg.errors import InputError


class Unreachable(InputError):
    """A remote source cannot be had from here."""


class NotFound(Unreachable):
    """The server answered that it has no such file."""
