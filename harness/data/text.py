"""A file's text."""

from harness.data.locations import File
from prereg.errors import InputError


def read_text(file: File) -> str:
    """UTF-8, with or without a byte-order mark, and with every kind of line end as a newline."""
    advice = 'Save it as UTF-8 text (in Excel, as "CSV UTF-8" or xlsx).'
    try:
        text = file.path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file.name}, line {line}: this is not UTF-8. {advice}") from None
    except OSError as error:
        raise InputError(f"{file.name} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{file.name} has NUL bytes, so it is binary or UTF-16. {advice}")
    return text
