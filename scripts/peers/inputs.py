"""The seeded records, which the benchmark `throughput` generates."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .install import executable
from .options import Options


@contextmanager
def generator(options: Options, *arguments: object) -> Iterator[IO[bytes]]:
    command = [str(part) for part in (executable(options, "throughput"), *arguments)]
    variables = {"KAFKA_BROKERS": options.brokers, "BENCH_SEED": str(options.seed)}
    with subprocess.Popen(
        command, env={**os.environ, **variables}, stdout=subprocess.PIPE
    ) as child:
        assert child.stdout
        yield child.stdout
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, command)


def topic(options: Options, job: str, events: int) -> str:
    """The topic that holds the first `events`, which is filled unless it exists."""
    with generator(options, "fill", job, events) as output:
        return output.read().decode().strip()


def write_campaigns(options: Options, folder: Path) -> Path:
    path = folder / "campaigns.csv"
    with generator(options, "print", "campaigns") as output:
        path.write_bytes(output.read())
    return path
