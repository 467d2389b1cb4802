"""The rows that each job must give, as DuckDB works them out: `until`, `key`, `n` and `value`."""

from pathlib import Path

import duckdb

from . import inputs
from .catalog import EVENTS_PER_MS, FIRST_TIME, Workload
from .options import Options
from .places import CACHE

ADS = """
    SELECT ts, campaign AS key, cost AS value
    FROM read_json($records, format = 'newline_delimited', columns =
        {'ad_id': 'BIGINT', 'event_type': 'TEXT', 'cost': 'BIGINT', 'ts': 'BIGINT'})
    JOIN campaigns USING (ad_id) WHERE event_type = 'view'
"""
EVENTS = {
    "words": f"""
        SELECT ts, unnest(string_split(line, ' ')) AS key, 0 AS value
        FROM (
            SELECT line, {FIRST_TIME} + (row_number() OVER () - 1) // {EVENTS_PER_MS} AS ts
            FROM read_csv($records, columns = {{'line': 'TEXT'}}, auto_detect = false)
        )
    """,
    "ads": ADS,
    "latency": ADS,
    "hot": """
        SELECT ts, auction AS key, price AS value
        FROM read_json($records, format = 'newline_delimited', columns =
            {'auction': 'BIGINT', 'price': 'BIGINT', 'ts': 'BIGINT'})
    """,
}
# Ten keys have at least some count in every pane. A key that never reaches it cannot be among the
# ten of any window, and leaving those out makes a long window quick to work out.
DROP_UNRANKED = """
    DELETE FROM panes WHERE key IN (
        SELECT key FROM panes GROUP BY key HAVING max(n) < (
            SELECT min(n) AS fewest FROM panes GROUP BY key
            HAVING count(*) = (SELECT count(DISTINCT pane) FROM panes)
            ORDER BY fewest DESC LIMIT 1 OFFSET 9
        )
    )
"""
TOP_TEN = "QUALIFY row_number() OVER (PARTITION BY until ORDER BY sum(n) DESC, panes.key) <= 10"


def work_out(workload: Workload, records: str, campaigns: Path, rows: Path) -> None:
    is_ranked, slide = workload.job == "hot", workload.slide_ms
    merge = "max" if is_ranked else "sum"
    with duckdb.connect() as database:
        database.execute("CREATE TABLE campaigns AS FROM read_csv(?)", [str(campaigns)])
        database.execute(
            f"""
            CREATE TABLE panes AS
            SELECT ts // {slide} AS pane, key, count(*) AS n, {merge}(value) AS value
            FROM ({EVENTS[workload.job]}) GROUP BY ALL
            """,
            {"records": records},
        )
        if is_ranked:
            database.execute(DROP_UNRANKED)
        unfinished = rows.with_suffix(".part")
        database.sql(f"""
            SELECT (pane + 1 + later) * {slide} AS until, key::TEXT AS key,
                sum(n)::BIGINT AS n, {merge}(value)::BIGINT AS value
            FROM panes, range({workload.window_ms // slide}) AS windows(later)
            GROUP BY until, panes.key {TOP_TEN if is_ranked else ""}
        """).write_parquet(str(unfinished))
    unfinished.rename(rows)


def cached(options: Options, workload: Workload) -> Path:
    shape = f"{workload.job}-{workload.events}-{workload.window_ms}-{workload.slide_ms}"
    rows = CACHE / f"expected/seed-{options.seed}/{shape}.parquet"
    if not rows.exists():
        rows.parent.mkdir(parents=True, exist_ok=True)
        campaigns = inputs.write_campaigns(options, rows.parent)
        with inputs.generator(
            options, "print", workload.job, workload.events
        ) as records:
            work_out(workload, f"/dev/fd/{records.fileno()}", campaigns, rows)
    return rows
