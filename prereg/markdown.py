"""Users' text in Markdown, where it must stay text."""

import re

_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|~&$#!{}@]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore within a word is no emphasis
    | ^[-+=:]                     # a list, a rule or a heading's underline
    | (?<=\d)[.)](?=\ |$)         # a numbered list
    | :(?=//) | (?<=www)\.        # a bare link
    """,
    re.VERBOSE | re.IGNORECASE,
)


def escape(text: str) -> str:
    """One line that shows as the text itself, in a paragraph, heading, list or table cell."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
