"""The time from when a window can close until a `read_committed` consumer has all of it."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import IO, Any

from confluent_kafka import Producer

from . import broker, check, commands, expected, inputs
from .catalog import PARTITIONS, Engine, NoFigure, Workload
from .options import Options
from .process import Process, started
from .results import Result

EVENTS_PER_SECOND = 10_000
TICK_MS = 10
# The longest that an engine may take to write its first row.
START_SECONDS = 40
# How long the last window is waited for. An engine that is further behind does not hold the load.
PATIENCE_SECONDS = 3


def ticks(options: Options) -> dict[int, list[bytes]]:
    """The records of `ads` for each tick from a moment just ahead, stamped with that tick."""
    events = (START_SECONDS + 2 * options.seconds) * EVENTS_PER_SECOND
    with inputs.generator(options, "print", "ads", events) as output:
        records = output.read().splitlines()
    size, start = EVENTS_PER_SECOND * TICK_MS // 1000, (int(time.time()) + 3) * 1000
    stamp, result = re.compile(rb'"ts":\d+'), {}
    for tick, first in enumerate(range(0, len(records), size)):
        due = start + tick * TICK_MS
        lines = b"\n".join(records[first : first + size])
        result[due] = stamp.sub(b'"ts":%d' % due, lines).splitlines()
    return result


def produce(
    options: Options, topic: str, schedule: dict[int, list[bytes]], stop: Event
) -> dict[int, float]:
    """Gives the moment at which each tick's records had been handed to the producer."""
    producer = Producer(
        {
            "bootstrap.servers": options.brokers,
            "linger.ms": 1,
            "enable.idempotence": True,
        }
    )
    sent = {}
    for due, records in schedule.items():
        if stop.wait(due / 1000 - time.time()):
            break
        for index, record in enumerate(records):
            producer.produce(topic, record, partition=index % PARTITIONS, timestamp=due)
            if index == PARTITIONS - 1:
                sent[due] = time.time()
        producer.poll(0)
    producer.flush(PATIENCE_SECONDS)
    return sent


def receive(
    process: Process, reader: Any, rows: IO[bytes], until: float, first: bool
) -> bool:
    """Copies rows `until` a time, or only the `first` that come. Says whether any did."""
    any_came = False
    while time.time() < until and not (first and any_came):
        if (row := reader.poll(0.1)) is not None and not row.error():
            messages, now = [row, *reader.consume(10_000, 0)], time.time()
            rows.writelines(
                check.with_arrival(m.value(), now) for m in messages if not m.error()
            )
            any_came = True
        if process.has_ended():
            raise process.failure()
    return any_came


def measure(options: Options, engine: Engine, workload: Workload, log: Path) -> Result:
    schedule, stop = ticks(options), Event()
    with (
        broker.results_topic(options) as results,
        broker.reader(options, results) as reader,
        commands.prepared(
            options, engine, workload, f"{results}-input", results
        ) as command,
    ):
        rows, records = command.folder / "rows.jsonl", command.folder / "records.jsonl"
        with (
            rows.open("wb") as file,
            started(command, log) as process,
            ThreadPoolExecutor() as pool,
        ):
            producing = pool.submit(
                produce, options, f"{results}-input", schedule, stop
            )
            try:
                if not receive(
                    process, reader, file, min(schedule) / 1000 + START_SECONDS, True
                ):
                    raise NoFigure(f"wrote nothing in {START_SECONDS} s")
                warm = int(time.time()) + options.seconds
                receive(
                    process,
                    reader,
                    file,
                    warm + options.seconds + PATIENCE_SECONDS,
                    False,
                )
            finally:
                stop.set()
        killed, sent = time.time(), producing.result()
        records.write_bytes(b"".join(b"\n".join(schedule[due]) + b"\n" for due in sent))
        right = command.folder / "expected.parquet"
        expected.work_out(
            workload, str(records), command.folder / "campaigns.csv", right
        )
        finished = check.finished_windows(workload, right, rows, killed)
    measured = range(warm * 1000, (warm + options.seconds) * 1000, workload.slide_ms)
    if late := [
        until for until in measured if until not in finished or until not in sent
    ]:
        raise NoFigure(f"did not hold the load: {len(late)} windows never came")
    return Result(
        latencies_ms=[
            round((finished[until] - sent[until]) * 1000, 1) for until in measured
        ],
        peak_mebibytes=process.peak_mebibytes,
        commit_ms=options.commit_ms if engine.is_peer else 0,
    )
