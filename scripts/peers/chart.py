"""The saved runs as a bar chart, a panel for each workload."""

from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .catalog import WORKLOADS
from .table import Row

# The background is clear, so each of these must show on both a white and a nearly black page.
INK, OURS, PEERS = "#777f88", "#2f81f7", "#98a1ab"
STYLE = {
    "font.family": "sans-serif",
    "font.size": 10,
    "text.color": INK,
    "svg.hashsalt": "panewise",
}


def panel(axes: Any, rows: list[Row], places: int) -> None:
    rates = [0.0 if row.failure else median(row.rates) for row in rows]
    ranked = sorted(zip(rates, rows), key=lambda pair: -pair[0])
    for place, (rate, row) in enumerate(ranked):
        bar = axes.barh(
            place, rate, height=0.7, color=PEERS if row.engine.is_peer else OURS
        )
        axes.bar_label(bar, ["no figure" if row.failure else row.figure], padding=4)
    axes.set_yticks(range(len(rows)), [row.engine.label for _, row in ranked])
    axes.set(xticks=[], xlim=(0, 1.22 * max(rates) or 1), ylim=(places - 0.5, -0.5))
    axes.set_title(rows[0].workload, loc="left", fontweight="bold")
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)


def draw(rows: list[Row], path: Path) -> None:
    engines = [row for row in rows if row.engine.name != "floor"]
    groups = [[row for row in engines if row.workload == name] for name in WORKLOADS]
    groups = [group for group in groups if group]
    if not groups:
        return
    columns, lines, places = (
        min(len(groups), 2),
        (len(groups) + 1) // 2,
        max(map(len, groups)),
    )
    with matplotlib.rc_context(STYLE):
        size = (4.8 * columns, 0.4 + lines * (0.5 + 0.25 * places))
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(
            "Millions of events per CPU-second, from Kafka", fontweight="bold"
        )
        for index, group in enumerate(groups, 1):
            panel(figure.add_subplot(lines, columns, index), group, places)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
