"""What a run comes to. Each is saved as it ends, in a file of its own."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Result:
    # Why there is no figure, if there is none.
    failure: str = ""
    # The measured stretch of the run.
    events: int = 0
    cpu_seconds: float = 0
    seconds: float = 0
    peak_mebibytes: float = 0
    # The events in all the windows that were finished and checked.
    checked_events: int = 0
    was_stopped: bool = False
    is_upper_bound: bool = False
    latencies_ms: list[float] = field(default_factory=list)
    commit_ms: int = 0

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(asdict(self)) + "\n")
        unfinished.rename(path)


def path_of(out: Path, workload: str, engine: str, run: int) -> Path:
    return out / f"runs/{workload}.{engine}.{run}.json"


def saved_paths(out: Path, workload: str, engine: str) -> list[Path]:
    return sorted(out.glob(f"runs/{workload}.{engine}.*.json"))


def load(path: Path) -> Result:
    return Result(**json.loads(path.read_text()))
