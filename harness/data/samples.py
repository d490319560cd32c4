"""Data as the analyses receive it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pair:
    positive: str
    negative: str
    topic: str
    """The independent unit."""
    origin: str
    """The file and row, for messages."""


@dataclass(frozen=True)
class Document:
    token_ids: list[int]
    """Ready for the model: with its one BOS token, if it expects one."""
    article: str


@dataclass(frozen=True)
class Corpus:
    fit: list[Document]
    eval: list[Document]
