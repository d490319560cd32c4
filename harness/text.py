"""Users' text, made safe for a terminal."""


def printable(text: str) -> str:
    """Shows control characters as escapes, so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
