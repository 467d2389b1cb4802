"""The rate of panewise or the floor: a run to the topic's end, less a short one."""

import time
from dataclasses import replace
from pathlib import Path

from . import check, commands, expected, inputs
from .catalog import Engine, NoFigure, Workload
from .options import Options
from .process import started
from .results import Result

SHORT_EVENTS = 100_000
PATIENCE_SECONDS = 600


def drain(options: Options, engine: Engine, workload: Workload, log: Path) -> Result:
    topic = inputs.topic(options, workload.job, workload.events)
    with commands.prepared(options, engine, workload, topic) as command:
        with started(command, log) as process:
            while not process.has_ended():
                if time.time() - process.began > PATIENCE_SECONDS:
                    raise NoFigure(f"did not end within {PATIENCE_SECONDS} s")
                time.sleep(0.01)
            result = Result(
                events=workload.events,
                cpu_seconds=process.cpu_seconds(),
                seconds=time.time() - process.began,
                peak_mebibytes=process.peak_mebibytes,
            )
            if process.child.wait() != 0:
                raise process.failure()
        if engine.name != "floor":
            files = list(command.folder.glob("results/*.jsonl"))
            check.whole_run(workload, expected.cached(options, workload), files)
            result.checked_events = workload.events
    return result


def measure(options: Options, engine: Engine, workload: Workload, log: Path) -> Result:
    short = drain(options, engine, replace(workload, events=SHORT_EVENTS), log)
    long = drain(options, engine, workload, log)
    if long.cpu_seconds <= short.cpu_seconds or long.seconds <= short.seconds:
        raise NoFigure("right, but too quick to measure")
    return replace(
        long,
        events=long.events - short.events,
        cpu_seconds=long.cpu_seconds - short.cpu_seconds,
        seconds=long.seconds - short.seconds,
    )
