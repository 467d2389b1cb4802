"""An engine's process, and what it has cost so far, as Linux's /proc tells it."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .catalog import NoFigure

COMPILER_THREADS = ("C1 Compiler", "C2 Compiler")


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    variables: dict[str, str]
    folder: Path


def cpu_seconds(folder: Path) -> float:
    fields = (folder / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Process:
    def __init__(self, child: subprocess.Popen[bytes], log: Path) -> None:
        self.child, self.log = child, log
        self.folder = Path(f"/proc/{child.pid}")
        self.began = time.time()
        self.peak_mebibytes = 0.0
        self.compilers: list[Path] = []

    def has_ended(self) -> bool:
        """Notes its memory too. It is not reaped, so its CPU time can still be read."""
        if peak := re.search(r"VmHWM:\s*(\d+)", (self.folder / "status").read_text()):
            self.peak_mebibytes = int(peak[1]) / 1024
        return bool(
            os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        )

    def find_compilers(self) -> None:
        """From now on, the time of a JVM's compiler threads is left out."""
        self.compilers = []
        for thread in (self.folder / "task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if (thread / "comm").read_text().startswith(COMPILER_THREADS):
                    self.compilers.append(thread)

    def cpu_seconds(self) -> float:
        try:
            return cpu_seconds(self.folder) - sum(map(cpu_seconds, self.compilers))
        except (FileNotFoundError, ProcessLookupError):
            raise self.failure() from None

    def failure(self) -> NoFigure:
        status = self.child.wait()
        lines = self.log.read_text(errors="replace").splitlines()
        errors = [
            line for line in lines if re.search("error|exception", line, re.IGNORECASE)
        ]
        causes = [line for line in errors if not line[0].isspace()]
        return NoFigure(
            f"failed: {causes[-1][:300]}" if causes else f"ended with status {status}"
        )


@contextmanager
def started(command: Command, log: Path) -> Iterator[Process]:
    with log.open("wb") as output:
        child = subprocess.Popen(
            command.arguments,
            cwd=command.folder,
            env={**os.environ, **command.variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield Process(child, log)
    finally:
        child.kill()
        child.wait()
