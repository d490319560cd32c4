"""Tables whose records name their own fields: JSON, JSON Lines and Parquet."""

import json
import re
from collections.abc import Iterator
from typing import Any

from harness.data.limits import check_size
from harness.data.locations import File
from harness.data.rows import Columns, Row
from harness.data.text import read_text
from prereg.errors import InputError

NEXT_VALUE = re.compile(r"[^\s\ufeff]")


def read_json(file: File, columns: Columns, limit: int) -> list[Row]:
    """Either suffix may hold either form: `datasets` writes JSON Lines under the name .json."""
    values = list(_values(file))
    records = _unwrapped(values[0][1], columns) if len(values) == 1 else None
    if records is not None:
        values = [(f"{file.name}, record {n}", record) for n, record in enumerate(records, 1)]
    for origin, record in values:
        if not isinstance(record, dict):
            raise InputError(f"{origin}: expected an object with the fields {columns}.")
    return [columns.row(origin, record.items()) for origin, record in values]


def read_parquet(file: File, columns: Columns, limit: int) -> list[Row]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file.path) as parquet:
            records, size = [], 0
            # In batches, since a column of repeated texts unpacks to far more than is declared.
            for batch in parquet.iter_batches(batch_size=1024):
                size += batch.nbytes
                check_size(file.name, size, limit)
                records += batch.to_pylist()
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{file.name} is not a readable Parquet file: {error}") from None
    return columns.rows(file.name, records)


def _values(file: File) -> Iterator[tuple[str, Any]]:
    """Each top-level value, with the line on which it starts."""
    text, decoder = read_text(file), json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start, origin = found.start(), f"{file.name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{origin}: this is not valid JSON. {error}.") from None
        except RecursionError:
            raise InputError(f"{origin}: the JSON is nested too deeply.") from None
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None
        yield origin, value


def _without_repeats(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in fields:
        if key in record:
            raise ValueError(f"an object has the key {key!r} twice. Keep one.")
        record[key] = value
    return record


def _unwrapped(value: Any, columns: Columns) -> list[Any] | None:
    """The records of a list, of an object around one list, or of an object of columns."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if not columns.fit(value):
        lists = [
            item
            for item in value.values()
            if isinstance(item, list) and item and isinstance(item[0], dict)
        ]
        return lists[0] if len(lists) == 1 else None
    if not all(isinstance(column, list | dict) for column in value.values()):
        return None
    records: dict[object, dict[str, Any]] = {}
    for header, column in value.items():
        for index, cell in column.items() if isinstance(column, dict) else enumerate(column):
            records.setdefault(index, {})[header] = cell
    return list(records.values())
