"""A corpus's articles: the texts that no window crosses."""

import logging
import re
from itertools import pairwise
from pathlib import Path

from harness.data.limits import CORPUS_LIMIT, check_size
from harness.data.locations import File, hub_id, local_folder, locate
from harness.data.rows import Columns, Row
from harness.data.tables import READERS, read_hub_table, read_table
from harness.data.text import read_text
from harness.study import Source
from prereg.errors import InputError

TEXT_COLUMN = Columns((("text",),))
TITLE = re.compile(r"\s*= [^=\s](.*[^=])? =")
"""WikiText's title. Its sections have more equals signs."""
CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini")
"""What operating systems and editors leave in a folder."""

log = logging.getLogger(__name__)


def read_articles(source: Source, root: Path) -> list[str]:
    """Sorted, so that neither the names of files nor the order of rows decides a draw."""
    if repository := hub_id(source.path, root):
        name = repository
        articles = _in_rows(read_hub_table(repository, source, TEXT_COLUMN, CORPUS_LIMIT))
    elif folder := local_folder(source.path, root):
        name = source.path
        articles = [text for file in _files(folder, name) for text in _in_file(file)]
    else:
        file = locate(source.path, root, CORPUS_LIMIT)
        name, articles = file.name, _in_file(file)
    if not articles:
        raise InputError(f"{name} holds no text.")
    # Two copies of an article could land on both sides of the split.
    distinct = sorted(set(articles))
    if repeats := len(articles) - len(distinct):
        log.warning("%s: an article that recurs counts once. Repeats: %d.", name, repeats)
    return distinct


def _files(folder: Path, name: str) -> list[File]:
    files, size = [], 0
    for path in sorted(folder.rglob("*")):
        inner = path.relative_to(folder)
        if any(map(CLUTTER.fullmatch, inner.parts)) or (path.is_dir() and not path.is_symlink()):
            continue
        shown = f"{name.removesuffix('/')}/{inner.as_posix()}"
        if not path.is_file():
            raise InputError(f"{shown} is not a regular file. Links to folders are not followed.")
        size += path.stat().st_size
        check_size(name, size, CORPUS_LIMIT)
        files.append(File(path, shown))
    return files


def _in_file(file: File) -> list[str]:
    if file.suffix in READERS:
        return _in_rows(read_table(file, TEXT_COLUMN, CORPUS_LIMIT))
    return _in_text(read_text(file))


def _in_rows(rows: list[Row]) -> list[str]:
    """A row is an article, unless the rows are the lines of a text with titles."""
    texts = [row.text("text").rstrip() for row in rows]
    if not any("\n" in text for text in texts) and _titles(texts):
        return _in_text("\n".join(texts))
    empty = [row for row, text in zip(rows, texts, strict=True) if not text and not row.blank]
    if empty:
        log.warning("%s has no text. Rows without text: %d.", empty[0].origin, len(empty))
    return [article for text in texts for article in _in_text(text)]


def _in_text(text: str) -> list[str]:
    lines = [line.rstrip() for line in text.split("\n")]
    bounds = pairwise([0, *_titles(lines), len(lines)])
    return [article for start, end in bounds if (article := "\n".join(lines[start:end]).strip())]


def _titles(lines: list[str]) -> list[int]:
    """Without the blank line on each side, pieces of equations pass for titles."""
    padded = ["", *lines, ""]
    return [
        index
        for index, line in enumerate(lines)
        if not padded[index] and not padded[index + 2] and TITLE.fullmatch(line)
    ]
