#!/usr/bin/env python3
"""Runs a job under steady load, with keys that keep changing, and fails unless it stays flat.

It needs Linux, kcat, and a Kafka broker: `scripts/kafka.sh start` gives one.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import IO, Any

PERIODS = 6
BURSTS_PER_SECOND = 10
SAMPLE_SECONDS = 2
DELAY_SECONDS = 1
MIB = 1 << 20

JOB = """
name = "{topic}"
report_interval = "1h"

[sources.views]
type = "kafka"
brokers = "{brokers}"
topics = ["{topic}"]
format = "json"
columns = "visitor TEXT, amount DOUBLE, ts TIMESTAMP"
event_time = {{ column = "ts", delay = "{delay}s" }}

[streams.top]
window = "1m"
slide = "1s"
sql = '''
SELECT window_end() AS until, visitor, count(*) AS n, sum(amount) AS total, max(amount) AS most
FROM views GROUP BY visitor ORDER BY n DESC LIMIT 1
'''

[streams.totals]
window = "unbounded"
expire_after = "1m"
emit = "changes"
sql = "SELECT visitor, count(*) AS n FROM views GROUP BY visitor"

[sinks.screen]
type = "console"
from = "top"
format = "json"

[sinks.publish]
type = "kafka"
from = "totals"
brokers = "{brokers}"
topic = "{topic}-totals"
key = ["visitor"]
mode = "mirror"
"""


def p99(values: list[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]


@dataclass(frozen=True)
class Column:
    """One figure for each period. It is flat if it grows by at most `factor` and `slack`."""

    title: str
    series: str
    summarize: Callable[[list[float]], float]
    factor: float
    slack: float


COLUMNS = [
    Column("heap MiB", "memory", median, 1.05, 1),
    Column("disk MiB", "disk", max, 1.2, 0.5),
    Column("descriptors", "descriptors", median, 1, 2),
    Column("keys", "keys", median, 1.05, 0),
    Column("lag", "lag", median, 1.5, 500),
    Column("step ms", "step", median, 1.5, 5),
    Column("p50 ms", "latency", median, 1.5, 10),
    Column("p99 ms", "latency", p99, 2, 250),
]


class Samples:
    """Values by series and by the period in which they were seen."""

    def __init__(self, seconds: float) -> None:
        self.began = time.monotonic()
        self.period_seconds = seconds / PERIODS
        self.values: dict[tuple[str, int], list[float]] = defaultdict(list)

    def period(self) -> int:
        return int((time.monotonic() - self.began) / self.period_seconds)

    def add(self, series: str, value: float) -> None:
        self.values[series, self.period()].append(value)

    def figure(self, column: Column, period: int) -> float:
        values = self.values[column.series, period]
        if not values:
            sys.exit(f"period {period + 1} has no sample of {column.series}")
        return column.summarize(values)


class Feed(threading.Thread):
    """Writes records to kcat. A quarter of them bring a new key, and old keys never return."""

    def __init__(self, pipe: IO[str], rate: int) -> None:
        super().__init__(daemon=True)
        self.pipe, self.rate, self.sent = pipe, rate, 0
        self.stopped = threading.Event()

    def run(self) -> None:
        began = time.monotonic()
        # Uneven pauses keep the bursts from locking in with the job's batches.
        while not self.stopped.wait(random.uniform(0, 2 / BURSTS_PER_SECOND)):
            due, now = (
                int((time.monotonic() - began) * self.rate),
                int(time.time() * 1000),
            )
            for number in range(self.sent, due):
                key = f"visitor-{number // 4 + random.randrange(200)}"
                record = f'{{"visitor":"{key}","amount":{number % 997}.5,"ts":{now}}}'
                self.pipe.write(f"{key}\t{record}\n")
            self.pipe.flush()
            self.sent = due
        self.pipe.close()


def time_results(rows: Iterable[str], samples: Samples) -> None:
    """Latency runs from when a window could first close until its result is read here."""
    for row in rows:
        end = datetime.fromisoformat(json.loads(row)["until"]).timestamp()
        samples.add("latency", (time.time() - end - DELAY_SECONDS) * 1000)


def scrape(address: str) -> dict[str, float]:
    """Each metric, summed over its labels, unless those name a stage."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{address}/metrics", timeout=30) as reply:
        text = reply.read().decode()
    metrics: dict[str, float] = defaultdict(float)
    for name, labels, value in re.findall(
        r"^panewise_(\w+)(\S*) (\S+)$", text, re.MULTILINE
    ):
        metrics[name + labels if "stage=" in labels else name] += float(value)
    return metrics


def heap_bytes(pid: int) -> int:
    """Leaves out the program's code, which the system may page out, and so hide a leak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(
        int(size) << 10 for size in re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status)
    )


def disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # A snapshot may delete it meanwhile.
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


def watch(pid: int, address: str, folder: Path, samples: Samples) -> None:
    """Samples the job until the time is up, and prints each period as it ends."""
    print("  ".join(["minute", *(column.title for column in COLUMNS)]), flush=True)
    before = scrape(address)
    for period in range(PERIODS):
        while samples.period() == period:
            metrics = scrape(address)
            if not metrics["healthy"]:
                sys.exit("the job was unhealthy")
            samples.add("memory", heap_bytes(pid) / MIB)
            samples.add("disk", disk_bytes(folder / ".panewise") / MIB)
            samples.add("descriptors", len(os.listdir(f"/proc/{pid}/fd")))
            samples.add("keys", metrics["state_keys"])
            samples.add("lag", metrics["partition_lag"])
            names = [
                f'latency_seconds_{it}{{stage="end_to_end"}}' for it in ("sum", "count")
            ]
            seconds, steps = (metrics[name] - before[name] for name in names)
            if steps:
                samples.add("step", seconds / steps * 1000)
            before = metrics
            time.sleep(SAMPLE_SECONDS)
        cells = (f"{samples.figure(it, period):{len(it.title)}.1f}" for it in COLUMNS)
        minute = (period + 1) * samples.period_seconds / 60
        print("  ".join([f"{minute:6.1f}", *cells]), flush=True)


def growth(samples: Samples) -> Iterator[str]:
    """Compares the last two periods with the two after the first, in which the windows fill."""
    for column in COLUMNS:
        early, late = (
            sum(samples.figure(column, period) for period in periods) / 2
            for periods in ((1, 2), (PERIODS - 2, PERIODS - 1))
        )
        if late > early * column.factor + column.slack:
            yield f"{column.title} grew from {early:.1f} to {late:.1f}"


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.2)


@contextmanager
def new_topic(brokers: str, name: str) -> Iterator[None]:
    script = str(Path(__file__).with_name("kafka.sh"))
    tool = [script, "tool", "topics", "--bootstrap-server", brokers, "--topic", name]
    subprocess.run(
        [*tool, "--create", "--partitions", "2"], check=True, stdout=subprocess.DEVNULL
    )
    try:
        yield
    finally:
        subprocess.run([*tool, "--delete"], check=True)


@contextmanager
def running(command: list[str], **pipes: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def soak(
    program: str, brokers: str, seconds: float, rate: int, stack: ExitStack
) -> list[str]:
    """Returns what went wrong."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    topic = f"soak-{uuid.uuid4().hex[:8]}"
    for name in (topic, f"{topic}-totals"):
        stack.enter_context(new_topic(brokers, name))
    file, log = folder / "job.toml", folder / "log"
    file.write_text(JOB.format(topic=topic, brokers=brokers, delay=DELAY_SECONDS))
    stack.callback(lambda: print(log.read_text(), end="", file=sys.stderr))
    stderr = stack.enter_context(log.open("w"))
    job = stack.enter_context(
        running([program, "run", str(file)], stdout=subprocess.PIPE, stderr=stderr)
    )
    wait_for(
        "the job", lambda: "job started" in log.read_text() or job.poll() is not None
    )
    if job.poll() is not None:
        return ["the job did not start"]
    address = re.findall(r"status page at (\S+)", log.read_text())[0]

    produce = ["kcat", "-P", "-b", brokers, "-t", topic, "-K", "\t"]
    kcat = stack.enter_context(running(produce, stdin=subprocess.PIPE))
    assert kcat.stdin and job.stdout
    feed, samples = Feed(kcat.stdin, rate), Samples(seconds)
    feed.start()
    threading.Thread(
        target=time_results, args=(job.stdout, samples), daemon=True
    ).start()
    watch(job.pid, address, folder, samples)
    feed.stopped.set()
    feed.join()
    wait_for("the last record", lambda: scrape(address)["records_total"] == feed.sent)
    letters = scrape(address)["dead_letters_total"]
    print(
        f"{feed.sent:,} records were sent and read, and {letters:.0f} became dead letters"
    )
    job.terminate()
    return [*growth(samples), *(["the job did not stop cleanly"] if job.wait() else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="a release build of panewise")
    parser.add_argument(
        "--brokers", default=os.environ.get("KAFKA_BROKERS", "127.0.0.1:19092")
    )
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=2000, help="records a second")
    options = parser.parse_args()
    # The journal grows until a snapshot trims it, and each period must see one.
    if options.minutes < 15 or options.rate < 100:
        parser.error("a soak takes at least 15 minutes and 100 records a second")
    with ExitStack() as stack:
        faults = soak(
            options.program, options.brokers, options.minutes * 60, options.rate, stack
        )
    if faults:
        sys.exit("\n".join(faults))
    print("All is flat.")


if __name__ == "__main__":
    main()
