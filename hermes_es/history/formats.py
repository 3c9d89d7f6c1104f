"""Writing rows as NDJSON, CloudEvents, CSV or Parquet, a page at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, BinaryIO

import orjson

from hermes_es.domain.errors import Refused

Columns = Mapping[str, type]
Page = Sequence[Mapping[str, Any]]
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 100_000, 32 << 20
_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_ndjson(file: BinaryIO, columns: Columns, pages: Iterable[Page]) -> None:
    for page in pages:
        file.writelines(orjson.dumps(row, option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE) for row in page)


def cloud_event(row: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The id has the time in it because positions are given out again after a restore.

    Numbers are strings, as those of CloudEvents have only 32 bits.
    """
    envelope = {name: str(row[name]) for name in ("position", "version", "actor", "command", "cause") if row[name]}
    return {
        "specversion": "1.0",
        "id": f"{row['position']}-{row['at']:%Y%m%dT%H%M%S%f}",
        "source": source,
        "type": row["type"],
        "subject": row["stream"],
        "time": row["at"],
        "datacontenttype": "application/json",
        "dataschema": schema_id(row["type"], row["schema_version"]),
        **envelope,
        "data": row["data"],
    }


def schema_id(topic: str, schema_version: int) -> str:
    return f"urn:hermes-es:event:{topic}:{schema_version}"


def write_csv(file: BinaryIO, columns: Columns, pages: Iterable[Page]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(columns)
        for page in pages:
            writer.writerows([_cell(row[name]) for name in columns] for row in page)
    finally:
        text.detach()


def write_parquet(file: BinaryIO, columns: Columns, pages: Iterable[Page]) -> None:
    try:
        import pyarrow as pa  # type: ignore[import-untyped]  # an extra
        from pyarrow.parquet import ParquetWriter  # type: ignore[import-untyped]
    except ImportError:
        raise Refused("Parquet needs the `parquet` extra: pip install pyarrow") from None
    types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), datetime: pa.timestamp("us", "UTC")}
    schema = pa.schema([(name, types.get(kind, pa.string())) for name, kind in columns.items()])

    def row_groups() -> Iterator[list[Any]]:
        group = []
        for page in filter(None, pages):
            arrays = [
                [_json(row[name]) if kind is dict else row[name] for row in page] for name, kind in columns.items()
            ]
            group.append(pa.record_batch(arrays, schema=schema))
            if len(group) * len(page) >= _ROW_GROUP_ROWS or sum(batch.nbytes for batch in group) >= _ROW_GROUP_BYTES:
                yield group
                group = []
        yield group

    with ParquetWriter(file, schema, compression="zstd") as writer:
        for group in filter(None, row_groups()):
            writer.write_table(pa.Table.from_batches(group))


WRITERS: dict[str, Callable[[BinaryIO, Columns, Iterable[Page]], None]] = {
    "ndjson": write_ndjson,
    "cloudevents": write_ndjson,
    "csv": write_csv,
    "parquet": write_parquet,
}


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_FORMULA) or value.startswith(("\t", "\r", "\n")) else value
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%S.%fZ}"
    return _json(value) if isinstance(value, dict | bool) else value


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
