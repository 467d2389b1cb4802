"""The steps of a comparison, in order. Each runs in a process of its own, behind `--prefix`."""

import subprocess
import sys
from dataclasses import dataclass, replace

from . import (
    broker,
    drained,
    expected,
    inputs,
    install,
    latency,
    limited,
    results,
    table,
)
from .catalog import ENGINES, LATENCY, NoFigure
from .options import Options
from .results import Result


@dataclass(frozen=True)
class Run:
    workload: str
    engine: str
    number: int


def runs_of(options: Options) -> list[Run]:
    """Every engine has a turn before any has its next, and each round goes the other way."""
    runs = []
    for number in range(1, options.runs + 1):
        for workload in map(options.workload, options.workloads):
            for name in options.engines[:: 1 if number % 2 else -1]:
                engine = ENGINES[name]
                is_single = workload is LATENCY or (workload.is_long and engine.is_peer)
                if workload.job in engine.jobs and (number == 1 or not is_single):
                    runs.append(Run(workload.name, name, number))
    return runs


def prepare(options: Options, name: str) -> None:
    workload = options.workload(name)
    for events in drained.SHORT_EVENTS, workload.events:
        inputs.topic(options, workload.job, events)
        expected.cached(options, replace(workload, events=events))


def measure(options: Options, run: Run) -> None:
    workload, engine = options.workload(run.workload), ENGINES[run.engine]
    path = results.path_of(options.out, run.workload, run.engine, run.number)
    path.parent.mkdir(parents=True, exist_ok=True)
    method = limited.measure if engine.is_peer else drained.measure
    if workload is LATENCY:
        method = latency.measure
    try:
        result = method(options, engine, workload, path.with_suffix(".log"))
    except NoFigure as reason:
        result = Result(failure=str(reason))
    result.save(path)


def step(options: Options, *words: object) -> None:
    name = " ".join(map(str, words))
    command = [*options.prefix, sys.executable, *sys.argv, "--step", name]
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"The step `{name}` failed. `--resume` goes on from here.")


def compare(options: Options) -> None:
    runs = runs_of(options)
    install.build_panewise(options)
    missing = {}
    for build in {ENGINES[run.engine].build for run in runs} - {"panewise"}:
        try:
            install.build_peers(options, build)
        except NoFigure as reason:
            missing[build] = Result(failure=str(reason))

    with broker.running(options):
        for name in options.workloads:
            if name != LATENCY.name:
                step(options, "prepare", name)
        if options.prepare:
            return
        if not options.resume:
            for run in runs:
                for path in results.saved_paths(options.out, run.workload, run.engine):
                    path.unlink()
        for run in runs:
            path = results.path_of(options.out, run.workload, run.engine, run.number)
            if path.exists():
                continue
            if failure := missing.get(ENGINES[run.engine].build):
                failure.save(path)
            else:
                step(options, "measure", run.workload, run.engine, run.number)
            print(f"{path.stem}: {table.summary(results.load(path))}", file=sys.stderr)


def run(options: Options) -> None:
    match (options.step or "").split():
        case ["prepare", workload]:
            prepare(options, workload)
        case ["measure", workload, engine, number]:
            measure(options, Run(workload, engine, int(number)))
        case _:
            if not options.report:
                compare(options)
            if not options.prepare:
                report(options)


def report(options: Options) -> None:
    # Loading matplotlib takes a second, which each step would pay.
    from . import chart

    rows = table.rows_of(options.out)
    if not rows:
        sys.exit(f"{options.out} has no saved runs.")
    text = table.markdown(rows)
    (options.out / "table.md").write_text(text)
    chart.draw(rows, options.out / "chart.svg")
    print(text, end="")
    print(f"The table and the chart are in {options.out}", file=sys.stderr)
