"""How each engine is started."""

import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from . import inputs
from .catalog import FIRST_TIME, LATENCY, Engine, Workload
from .install import JVM, LAMINAR, executable
from .options import Options
from .places import CACHE, JOBS, REPOSITORY
from .process import Command

CHECKPOINT_MS = 10_000
LONG_WINDOW_HEAP = 6144


def java(engine: Engine, workload: Workload) -> list[str]:
    built = JVM / engine.module
    return [
        "java",
        f"@{JOBS / 'jvm.options'}",
        f"-Xmx{LONG_WINDOW_HEAP if workload.is_long else engine.heap}m",
        f"-Dlog4j2.configurationFile={JOBS / 'log4j2.properties'}",
        "-Djava.io.tmpdir=.",
        f"--class-path={built / 'classes'}:{(built / 'classpath').read_text()}",
        f"peers.{engine.main}",
    ]


def own(
    options: Options, engine: Engine, workload: Workload, folder: Path
) -> list[str]:
    if engine.name != "panewise":
        return [
            str(executable(options, "throughput")),
            "child",
            f"{workload.job}-{engine.name}",
        ]
    jobs = (
        JOBS / "panewise"
        if workload is LATENCY
        else REPOSITORY / "benches/throughput/jobs"
    )
    shutil.copy(jobs / f"{workload.job}.toml", folder / "job.toml")
    mode = [] if workload is LATENCY else ["--drain"]
    return [str(executable(options, "panewise")), "run", "job.toml", *mode]


def sql_template(engine: Engine, workload: Workload) -> str:
    """The engine's job, with its settings for the kind of run."""
    settings = tomllib.loads((JOBS / engine.name / "settings.toml").read_text())
    kind, job = (
        ("latency", "ads") if workload is LATENCY else ("throughput", workload.job)
    )

    def pairs(part: str) -> list[str]:
        chosen = settings["always"].get(part, {}) | settings[kind].get(part, {})
        return [f"'{key}' = '{value}'" for key, value in chosen.items()]

    statements = Template(
        (JOBS / engine.name / f"{job}.sql").read_text()
    ).safe_substitute(SOURCE=", ".join(pairs("source")), SINK=", ".join(pairs("sink")))
    return "".join(f"SET {pair};\n" for pair in pairs("job")) + statements


def write_sql(
    engine: Engine, workload: Workload, folder: Path, variables: dict[str, str]
) -> None:
    rows = [
        row.split(",") for row in (folder / "campaigns.csv").read_text().split()[1:]
    ]
    sql = Template(sql_template(engine, workload)).substitute(
        variables,
        FOLDER=folder,
        CORES=len(os.sched_getaffinity(0)),
        SLIDE_SECONDS=f"{workload.slide_ms / 1000:g}",
        WINDOW_SECONDS=f"{workload.window_ms / 1000:g}",
        CAMPAIGNS=" ".join(f"WHEN {ad} THEN {campaign}" for ad, campaign in rows),
    )
    (folder / "job.sql").write_text(sql)


@contextmanager
def prepared(
    options: Options, engine: Engine, workload: Workload, topic: str, results: str = ""
) -> Iterator[Command]:
    """The command for one run, in a folder that is deleted afterwards."""
    variables = {
        "JOB": workload.job,
        "BROKERS": options.brokers,
        "TOPIC": topic,
        "RESULTS": results,
        "FIRST_TIME": str(FIRST_TIME),
        "WINDOW": f"{workload.window_ms // 1000}s",
        "WINDOW_MS": str(workload.window_ms),
        "SLIDE_MS": str(workload.slide_ms),
        "BATCH_MS": str(workload.batch_ms),
        "CHECKPOINT_MS": str(
            options.commit_ms if workload is LATENCY else CHECKPOINT_MS
        ),
        "BENCH_SEED": str(options.seed),
    }
    with TemporaryDirectory(prefix="run-", dir=CACHE) as name:
        folder = Path(name)
        inputs.write_campaigns(options, folder)
        if engine.name in ("flink", "laminar"):
            write_sql(engine, workload, folder, variables)
        if engine.build == "jvm":
            arguments = java(engine, workload)
        elif engine.build == "laminar":
            arguments = [str(LAMINAR / "release/examples/laminar-peer")]
        else:
            arguments = own(options, engine, workload, folder)
        yield Command(arguments, variables, folder)
