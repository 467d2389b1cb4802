"""Compares an engine's rows with the expected ones."""

from pathlib import Path
from typing import Any

import duckdb

from .catalog import NoFigure, Workload

# When an engine is killed, windows that it began to write this shortly before may be unfinished.
WRITING_SECONDS = 5
COLUMNS = {
    "words": ("word", "0"),
    "ads": ("campaign", "cost"),
    "latency": ("campaign", "cost"),
    "hot": ("auction", "price"),
}


def with_arrival(row: bytes, seconds: float) -> bytes:
    """A line for the files that are checked: a JSON object, with the time at which it came."""
    return b'{"arrival":%f,%b\n' % (seconds, row.strip()[1:])


def load(workload: Workload, expected: Path, files: list[Path]) -> Any:
    if not files:
        raise NoFigure("wrote nothing")
    key, value = COLUMNS[workload.job]
    database = duckdb.connect()
    database.execute("CREATE TABLE expected AS FROM read_parquet(?)", [str(expected)])
    database.execute(
        f"""
        CREATE TABLE actual AS
        SELECT coalesce(try_cast(until AS BIGINT), epoch_ms(try_cast(until AS TIMESTAMP))) AS until,
            {key} AS key, n, {value} AS value, arrival
        FROM read_json(?, format = 'newline_delimited', columns = {{
            'until': 'TEXT', '{key}': 'TEXT', 'n': 'BIGINT',
            'cost': 'BIGINT', 'price': 'BIGINT', 'arrival': 'DOUBLE'
        }})
        """,
        [[str(file) for file in files]],
    )
    return database


def require_none(database: Any, fault: str, query: str) -> None:
    rows = database.sql(
        f"SELECT *, count(*) OVER () FROM ({query}) ORDER BY ALL LIMIT 1"
    )
    for *first, count in rows.fetchall():
        raise NoFigure(f"wrong: {count} {fault}, such as {tuple(first)}")


def whole_run(workload: Workload, expected: Path, files: list[Path]) -> None:
    """For a run to the topic's end. `words` is cut by arrival time, so only its totals are known."""
    rows = "SELECT until, key, n, value FROM {}"
    if workload.job == "words":
        rows = "SELECT key, sum(n) FROM {} GROUP BY key"
    right, given = rows.format("expected"), rows.format("actual")
    with load(workload, expected, files) as database:
        require_none(database, "unexpected rows", f"{given} EXCEPT ALL {right}")
        require_none(database, "missing rows", f"{right} EXCEPT ALL {given}")


def finished_windows(
    workload: Workload, expected: Path, rows: Path, killed: float
) -> dict[int, float]:
    """For a run that was killed: the end of each window that it finished, and when that was.

    Every row must be right, and no window before these may lack one.
    """
    with load(workload, expected, [rows]) as database:
        wrong = "SELECT until, key, n, value FROM actual EXCEPT ALL FROM expected"
        require_none(database, "unexpected rows", wrong)
        database.execute("""
            CREATE TABLE windows AS
            SELECT until, wanted - coalesce(given, 0) AS missing,
                min(began) OVER (ORDER BY until DESC) AS began,
                max(ended) OVER (ORDER BY until) AS ended
            FROM (SELECT until, count(*) AS wanted FROM expected GROUP BY until)
            LEFT JOIN (
                SELECT until, count(*) AS given, min(arrival) AS began, max(arrival) AS ended
                FROM actual GROUP BY until
            ) USING (until)
        """)
        overdue = f"missing > 0 AND began < {killed - WRITING_SECONDS}"
        require_none(
            database, "windows lack rows", f"SELECT until FROM windows WHERE {overdue}"
        )
        finished = database.sql("""
            SELECT until, ended FROM windows
            QUALIFY sum(missing) OVER (ORDER BY until) = 0 ORDER BY until
        """)
        return dict(finished.fetchall())
