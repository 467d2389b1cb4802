"""Fetches and builds the engines, and the libraries of this script."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

from .catalog import NoFigure
from .options import Options
from .places import CACHE, JOBS, REPOSITORY

JVM = CACHE / "jvm"
LAMINAR = (CACHE / "laminar").resolve()
# Links to the newest builds of panewise.
BUILT = CACHE / "bin"


def enter_python_environment() -> None:
    """Starts this program again in an environment that has `requirements.txt`, unless it is there."""
    folder, requirements = CACHE / "python", JOBS / "requirements.txt"
    if Path(sys.prefix).resolve() == folder.resolve():
        return
    python, installed = folder / "bin/python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(folder, with_pip=True, symlinks=True)
        pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r"]
        subprocess.run([python, *pip, requirements], check=True)
        installed.write_text(requirements.read_text())
    os.execv(python, [str(python), *sys.argv])


def executable(options: Options, name: str) -> Path:
    """`panewise`, or the benchmark `throughput`."""
    return (
        options.panewise if name == "panewise" else options.throughput
    ) or BUILT / name


def build_panewise(options: Options) -> None:
    if options.panewise and options.throughput:
        return
    bench = ["cargo", "bench", "--locked", "--bench=throughput", "--no-run"]
    messages = subprocess.check_output(
        [*options.prefix, *bench, "--message-format=json-render-diagnostics"],
        cwd=REPOSITORY,
    )
    BUILT.mkdir(parents=True, exist_ok=True)
    for message in map(json.loads, messages.splitlines()):
        if message.get("executable"):
            link = BUILT / message["target"]["name"]
            link.unlink(missing_ok=True)
            link.symlink_to(message["executable"])


def build_peers(options: Options, build: str) -> None:
    command = {
        "jvm": ["mvn", "--batch-mode", "--quiet", f"-Doutput={JVM}", "compile"],
        "laminar": [
            "cargo",
            "build",
            "--release",
            "--locked",
            "--example=laminar-peer",
            f"--target-dir={LAMINAR}",
        ],
    }[build]
    try:
        folder = JOBS if build == "jvm" else JOBS / build
        subprocess.run([*options.prefix, *command], cwd=folder, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise NoFigure(f"not installed, since `{command[0]}` failed") from error
