"""The rate of a peer, between two windows that it wrote before it was stopped."""

import json
import time
from bisect import bisect
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from . import broker, check, commands, expected, inputs
from .catalog import EVENTS_PER_MS, FIRST_TIME, Engine, NoFigure, Workload
from .options import Options
from .process import Process, started
from .results import Result

# A peer that has too few windows at the time limit gets this many times as long.
OVERTIME = 2
# A job is taken to read ahead of its output by at most this much event time, or one batch.
READ_AHEAD_MS = 10_000


def until_of(row: bytes) -> int:
    until = json.loads(row)["until"]
    if isinstance(until, int):
        return until
    return round(datetime.fromisoformat(until).replace(tzinfo=UTC).timestamp() * 1000)


class Run:
    def __init__(self, options: Options, engine: Engine, workload: Workload) -> None:
        self.limit = options.seconds
        # Output comes in bursts this far apart, so only points at that distance are alike.
        self.stride = (
            workload.batch_ms if engine.name == "structured" else workload.slide_ms
        )
        # The last windows come when there is nothing left to read, and so look cheap.
        end = FIRST_TIME + workload.events // EVENTS_PER_MS
        self.last_until = end - max(self.stride, READ_AHEAD_MS) - workload.slide_ms
        self.newest_until = 0
        self.times: list[float] = []
        self.cpu: list[float] = []

    def watch(self, process: Process, reader: Any, rows: IO[bytes]) -> None:
        """Copies the rows and samples the CPU time, until the topic or the time is used up."""
        last_row_time = process.began
        while True:
            messages = [row for row in reader.consume(100_000, 0.05) if not row.error()]
            if process.has_ended():
                raise process.failure()
            if not process.compilers and not self.newest_until:
                process.find_compilers()
            self.times.append(now := time.time())
            self.cpu.append(process.cpu_seconds())
            rows.writelines(
                check.with_arrival(row.value(), row.timestamp()[1] / 1000)
                for row in messages
            )
            if messages:
                self.newest_until = max(
                    self.newest_until, until_of(messages[-1].value())
                )
                last_row_time = now
            is_writing = now - last_row_time < 0.5
            has_enough = self.newest_until - FIRST_TIME > 3 * self.stride
            if self.newest_until >= self.last_until and not is_writing:
                return
            if now - process.began > self.limit * (1 if has_enough else OVERTIME):
                return

    def cpu_at(self, moment: float) -> float:
        after = min(bisect(self.times, moment), len(self.times) - 1)
        (start, end), (before, later) = (
            series[after - 1 : after + 1] for series in (self.times, self.cpu)
        )
        return before + (later - before) * (moment - start) / (end - start)

    def rate(self, finished: dict[int, float]) -> Result:
        """Over the later half of the time in which windows came. The first half is warm-up."""
        if not finished:
            raise NoFigure(f"finished no window in {self.limit * OVERTIME} s")
        last = max(until for until in finished if until <= self.last_until)
        earlier = [
            until
            for until in finished
            if until < last and (last - until) % self.stride == 0
        ]
        earlier = [until for until in earlier if finished[until] < finished[last]]
        if not earlier:
            raise NoFigure(f"right, but too few windows to measure: {len(finished)}")
        middle = (min(finished.values()) + finished[last]) / 2
        first = min(earlier, key=lambda until: abs(finished[until] - middle))
        return Result(
            events=(last - first) * EVENTS_PER_MS,
            cpu_seconds=self.cpu_at(finished[last]) - self.cpu_at(finished[first]),
            seconds=finished[last] - finished[first],
            checked_events=(last - FIRST_TIME) * EVENTS_PER_MS,
            was_stopped=last < self.last_until,
        )


def measure(options: Options, engine: Engine, workload: Workload, log: Path) -> Result:
    topic = inputs.topic(options, workload.job, workload.events)
    run = Run(options, engine, workload)
    with (
        broker.results_topic(options) as results,
        broker.reader(options, results) as reader,
        commands.prepared(options, engine, workload, topic, results) as command,
    ):
        rows = command.folder / "rows.jsonl"
        with rows.open("wb") as file, started(command, log) as process:
            run.watch(process, reader, file)
        right = expected.cached(options, workload)
        result = run.rate(
            check.finished_windows(workload, right, rows, killed=run.times[-1])
        )
    result.peak_mebibytes = process.peak_mebibytes
    measured_from = (result.checked_events - result.events) // EVENTS_PER_MS
    result.is_upper_bound = workload.is_long and measured_from < workload.window_ms
    return result
