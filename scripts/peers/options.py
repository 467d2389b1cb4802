"""The command line."""

import argparse
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from .catalog import ENGINES, LATENCY, WORKLOADS, Workload
from .places import CACHE

# Every workload's slides and batches end on a multiple of this many events.
EVENTS_UNIT = 1_000_000


@dataclass(frozen=True)
class Options:
    engines: list[str]
    workloads: list[str]
    seed: int
    runs: int
    seconds: int
    millions: int | None
    commit_ms: int
    port: int
    out: Path
    resume: bool
    prepare: bool
    report: bool
    prefix: list[str]
    panewise: Path | None
    throughput: Path | None
    step: str | None

    @property
    def brokers(self) -> str:
        return f"127.0.0.1:{self.port}"

    def workload(self, name: str) -> Workload:
        if name == LATENCY.name:
            return LATENCY
        full = WORKLOADS[name]
        return (
            replace(full, events=self.millions * EVENTS_UNIT) if self.millions else full
        )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse() -> Options:
    parser = argparse.ArgumentParser(
        description="Measures panewise beside other stream processors, on one Kafka broker."
    )
    add = parser.add_argument
    for option, names in (
        ("--engines", [*ENGINES]),
        ("--workloads", [*WORKLOADS, LATENCY.name]),
    ):
        add(
            option,
            nargs="+",
            choices=names,
            default=names,
            metavar="NAME",
            help=", ".join(names),
        )
    add("--seed", type=int, default=1, help="of the records (default: 1)")
    add(
        "--runs",
        type=positive,
        default=3,
        help="of each engine on each workload (default: 3)",
    )
    add(
        "--seconds",
        type=positive,
        default=25,
        help="that a peer runs for, and half of a latency run (default: 25)",
    )
    add("--millions", type=positive, help="of events in each topic, for a quick trial")
    add(
        "--commit-ms",
        type=positive,
        default=47,
        help="of the peers in `latency` (default: 47)",
    )
    add("--port", type=positive, default=19192, help="of the broker (default: 19192)")
    add("--out", type=absolute, help="the folder for results (default: in the cache)")
    only = parser.add_mutually_exclusive_group().add_argument
    only(
        "--resume",
        action="store_true",
        help="keep the saved runs, and do the missing ones",
    )
    only(
        "--prepare",
        action="store_true",
        help="only install, fill topics and work out results",
    )
    only(
        "--report",
        action="store_true",
        help="only write the table and chart of the saved runs",
    )
    add(
        "--prefix",
        type=shlex.split,
        default=[],
        help="goes before each step: 'flock FILE', say",
    )
    add(
        "--panewise",
        type=absolute,
        help="a built `panewise`, to use in place of a new build",
    )
    add(
        "--throughput",
        type=absolute,
        help="the same, for `cargo bench --bench throughput`",
    )
    add("--step", help=argparse.SUPPRESS)
    given = parser.parse_args()
    size = f"-{given.millions}m" if given.millions else ""
    given.out = given.out or CACHE / f"results/seed-{given.seed}{size}"
    return Options(**vars(given))
