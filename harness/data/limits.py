"""How large a source may be, in bytes, both as stored and unpacked. It is read into memory."""

from prereg.errors import InputError

PAIRS_LIMIT = 100 * 10**6
CORPUS_LIMIT = 10**9


def check_size(name: str, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise InputError(
            f"{name} holds more than the limit of {limit / 10**6:,g} MB. "
            "Save the part that the study needs as a file of its own."
        )
