#!/usr/bin/env python3
"""Records DuckDB's answers to the cases in tests/data/sql. Needs `pip install duckdb`."""

import json
import re
import tempfile
import tomllib
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Database
from duckdb import connect

SUITES = Path(__file__).resolve().parent.parent / "tests" / "data" / "sql"

Keys = dict[str, Any]
Row = dict[str, Any]


def load(database: Database, table: str, keys: Keys) -> None:
    columns = keys["columns"].replace("<", "(").replace(">", ")")
    database.execute(f"CREATE TABLE {table} ({columns})")
    with tempfile.NamedTemporaryFile("w") as file:
        for line in filter(None, keys["rows"].splitlines()):
            # As text, decimals reach their column without passing through a float.
            print(json.dumps(json.loads(line, parse_float=str)), file=file, flush=True)
        database.execute(f"COPY {table} FROM '{file.name}' (FORMAT json)")


def milliseconds(duration: str) -> int:
    return int(duration.removesuffix("s")) * 1000


def windows(case: Keys, times: list[int]) -> Iterator[range]:
    """The spans of the windows that a drained run fires, in Unix milliseconds."""
    slide = milliseconds(case.get("slide", "1s"))
    first_end = (min(times) // slide + 1) * slide
    if case.get("window") == "unbounded":
        for end in range(first_end, max(times) + slide + 1, slide):
            yield range(min(times), end)
        return
    length = milliseconds(case.get("window", "1s"))
    had_rows = False
    for end in range(first_end, max(times) + length + 1, slide):
        span = range(end - length, end)
        has_rows = any(time in span for time in times)
        # Of a run of empty windows, only the first fires.
        if has_rows or had_rows:
            yield span
        had_rows = has_rows


def run(database: Database, sql: str, sources: list[str], span: range) -> list[Row]:
    for macro, time in [("window_start", span.start), ("window_end", span.stop)]:
        database.execute(f"CREATE OR REPLACE MACRO {macro}() AS epoch_ms({time})")
    for source in sources:
        database.execute(
            f"CREATE OR REPLACE VIEW {source} AS FROM all_{source} "
            f"WHERE epoch_ms(ts) >= {span.start} AND epoch_ms(ts) < {span.stop}"
        )
    result = database.sql(sql)
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def changes(result: list[Row], before: list[Row]) -> Iterator[Row]:
    unmatched = [row | {"until": None} for row in before]
    for row in result:
        try:
            unmatched.remove(row | {"until": None})
        except ValueError:
            yield row


def as_a_sink_writes(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime):
        precision = "milliseconds" if value.microsecond else "seconds"
        instant = value.replace(tzinfo=UTC).isoformat(timespec=precision)
        return instant.replace("+00:00", "Z")
    raise TypeError(f"cannot record {value!r}")


def record_case(database: Database, suite: Keys, case: Keys) -> Iterator[str]:
    sql = str(case.get("duckdb", case["sql"])).replace("explode(", "unnest(")
    words = re.findall(r"\w+", sql)
    sources = [source for source in suite["sources"] if source in words]
    times = [
        time
        for source in sources
        for (time,) in database.sql(f"SELECT epoch_ms(ts) FROM all_{source}").fetchall()
    ]
    emit = case.get("emit", "all")
    before: list[Row] = []
    for span in windows(case, times):
        result = run(database, sql, sources, span)
        rows = {"all": result, "changes": list(changes(result, before))}[emit]
        yield from sorted(json.dumps(row, default=as_a_sink_writes) for row in rows)
        before = result


def record_suite(path: Path) -> None:
    suite = tomllib.loads(path.read_text(encoding="utf-8"))
    cases = {
        name: case for name, case in suite["cases"].items() if "refused" not in case
    }
    if not cases:
        return
    database = connect()
    for name, source in suite["sources"].items():
        load(database, f"all_{name}", source)
    for name, table in suite.get("tables", {}).items():
        load(database, name, table)
    # One row a line, so that a new recording makes a readable diff.
    entries = [
        f'"{name}": [\n  ' + ",\n  ".join(record_case(database, suite, case)) + "\n]"
        for name, case in cases.items()
    ]
    path.with_suffix(".recorded.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    for suite_path in sorted(SUITES.glob("*.toml")):
        record_suite(suite_path)
