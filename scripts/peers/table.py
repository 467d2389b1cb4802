"""The saved runs as Markdown."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import results
from .catalog import ENGINES, LATENCY, WORKLOADS, Engine
from .results import Result

THROUGHPUT_HEAD = [
    "workload",
    "engine",
    "M events per CPU-second",
    "job file against it",
    "M events per second",
    "peak MiB",
]
LATENCY_HEAD = [
    "exactly-once to Kafka",
    "commits",
    "p50 ms",
    "p99 ms",
    "max ms",
    "peak MiB",
]
NOTES = {
    "†": "Stopped at the time limit, then measured and checked on the windows that it had finished.",
    "≤": "An upper bound: measured before the window had filled.",
}


@dataclass(frozen=True)
class Row:
    """All runs of one engine on one workload."""

    workload: str
    engine: Engine
    runs: list[Result]

    @property
    def failure(self) -> str:
        return next((run.failure for run in self.runs if run.failure), "")

    @property
    def rates(self) -> list[float]:
        """In millions of events per CPU-second."""
        return [run.events / run.cpu_seconds / 1e6 for run in self.runs]

    @property
    def is_upper_bound(self) -> bool:
        return any(run.is_upper_bound for run in self.runs)

    @property
    def figure(self) -> str:
        return ("≤ " if self.is_upper_bound else "") + number(median(self.rates))

    @property
    def peak(self) -> str:
        return f"{max(run.peak_mebibytes for run in self.runs):.0f}"


def rows_of(out: Path) -> list[Row]:
    return [
        Row(workload, engine, [results.load(path) for path in paths])
        for workload in [*WORKLOADS, LATENCY.name]
        for engine in ENGINES.values()
        if (paths := results.saved_paths(out, workload, engine.name))
    ]


def number(value: float) -> str:
    """With two decimals, or as many as give two digits."""
    return f"{value:.{max(2, 1 - math.floor(math.log10(value)))}f}"


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def summary(run: Result) -> str:
    if run.failure:
        return run.failure
    if run.latencies_ms:
        return f"p99 {percentile(run.latencies_ms, 0.99):.0f} ms"
    return f"{number(run.events / run.cpu_seconds / 1e6)} M events per CPU-second"


def throughput_cells(row: Row, rows: list[Row]) -> list[str]:
    figure, lead = row.figure, ""
    if len(row.runs) > 1:
        figure += f" ({number(min(row.rates))}–{number(max(row.rates))})"
    if any(run.was_stopped for run in row.runs):
        figure += " †"
    for ours in rows:
        is_job_file = (ours.workload, ours.engine.name) == (row.workload, "panewise")
        if is_job_file and not ours.failure and row.engine is not ours.engine:
            times = median(ours.rates) / median(row.rates)
            lead = (
                "≥ " if row.is_upper_bound else ""
            ) + f"{times:.{2 if times < 3 else 1}f}×"
    per_second = median(run.events / run.seconds / 1e6 for run in row.runs)
    return [figure, lead, number(per_second), row.peak]


def latency_cells(row: Row) -> list[str]:
    latencies = [latency for run in row.runs for latency in run.latencies_ms]
    commits = (
        f"every {row.runs[0].commit_ms} ms"
        if row.runs[0].commit_ms
        else "at each slide"
    )
    return [
        commits,
        *(f"{percentile(latencies, share):.0f}" for share in (0.5, 0.99, 1)),
        row.peak,
    ]


def markdown(rows: list[Row]) -> str:
    tables = [[THROUGHPUT_HEAD], [LATENCY_HEAD]]
    reasons = []
    for row in rows:
        is_latency = row.workload == LATENCY.name
        names = (
            [row.engine.label]
            if is_latency
            else [f"`{row.workload}`", row.engine.label]
        )
        if row.failure:
            cells = ["no figure", *[""] * (5 - len(names))]
            reasons.append(f"- {row.engine.label} on `{row.workload}`: {row.failure}")
        else:
            cells = latency_cells(row) if is_latency else throughput_cells(row, rows)
        tables[is_latency].append(names + cells)
    blocks = [
        "\n".join(
            f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *body]
        )
        for head, *body in tables
        if body
    ]
    notes = [
        f"- {mark} {note}" for mark, note in NOTES.items() if mark in "".join(blocks)
    ]
    return "\n\n".join([*blocks, "\n".join(notes + reasons)]).strip() + "\n"
