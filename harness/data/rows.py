"""A row of any table, and the columns that a reader looks for in it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from prereg.errors import InputError


@dataclass(frozen=True)
class Unusable:
    """A spreadsheet's error, or a formula without a result. It matters only if it is read."""

    shown: str


@dataclass(frozen=True, slots=True)
class Row:
    origin: str
    """The file and row, for messages."""
    cells: dict[str, object]

    @property
    def blank(self) -> bool:
        return all(map(is_blank, self.cells.values()))

    def text(self, column: str) -> str:
        """The cell as it was written, with one kind of line end; empty where there is none."""
        value = self._value(column)
        if is_blank(value):
            return ""
        if not isinstance(value, str):
            # A spreadsheet has already turned 007 into 7, and what was typed is lost.
            raise InputError(
                f"{self.origin}: `{column}` is stored as {type(value).__name__} "
                f"({value!s:.40}), not as text. Store it as text."
            )
        if re.search("[\0\ud800-\udfff]", value):
            raise InputError(f"{self.origin}: `{column}` has a NUL or half a Unicode character.")
        return value.replace("\r\n", "\n").replace("\r", "\n")

    def name(self, column: str) -> str:
        """The cell as an identifier or label, so that 7 and 7.0, or two encodings of é, are one."""
        value = self._value(column)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = "" if is_blank(value) else str(value)
        return " ".join(unicodedata.normalize("NFKC", text).split())

    def _value(self, column: str) -> object:
        value = self.cells.get(column)
        if isinstance(value, Unusable):
            raise InputError(
                f"{self.origin}: `{column}` is an error or a formula without a result "
                f"({value.shown:.40}). Store it as text."
            )
        return value


@dataclass(frozen=True)
class Columns:
    layouts: tuple[tuple[str, ...], ...]
    """A table has all the columns of one of these."""
    optional: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " or ".join(f"({', '.join(layout)})" for layout in self.layouts)

    def named(self, header: object) -> str:
        """Our spelling of a header, if it is one of ours: `Pair ID` is `pair_id`."""
        return _spellings(self).get(_bare(str(header)), str(header))

    def fit(self, headers: Iterable[object]) -> bool:
        names = set(map(self.named, headers))
        return any(names.issuperset(layout) for layout in self.layouts)

    def row(self, origin: str, cells: Iterable[tuple[object, object]]) -> Row:
        named: dict[str, object] = {}
        for header, value in cells:
            column = self.named(header)
            if column in named and column in _spellings(self).values():
                raise InputError(f"{origin}: there are two `{column}` columns. Keep one.")
            named[column] = value
        return Row(origin, named)

    def rows(self, name: str, records: Iterable[Mapping[str, object]]) -> list[Row]:
        numbered = enumerate(records, 1)
        return [self.row(f"{name}, record {n}", record.items()) for n, record in numbered]

    def missing(self, origin: str, found: Iterable[object]) -> InputError:
        headers = ", ".join(str(header) for header in found if not is_blank(header))
        return InputError(f"{origin}: expected the columns {self}, but found: {headers:.120}")


def is_blank(value: object) -> bool:
    # NaN, which is how pandas stores an empty cell, differs from itself.
    return not value.strip() if isinstance(value, str) else value is None or value != value


@lru_cache(maxsize=1024)
def _bare(header: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", header).casefold()


@lru_cache
def _spellings(columns: Columns) -> dict[str, str]:
    return {_bare(name): name for names in (*columns.layouts, columns.optional) for name in names}
