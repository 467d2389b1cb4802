"""Where the sources are, and where everything that is made from them goes."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
JOBS = REPOSITORY / "benches/peers"
CACHE = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "panewise/peers"
)
