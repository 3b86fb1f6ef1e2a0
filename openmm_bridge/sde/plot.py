"""A picture of a bridge's paths."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from openmm_bridge.sde.sampling import Paths
from openmm_bridge.store import atomic

SHOWN = 150


def plot_paths(path: Path, controlled: Paths, exact: Paths | None = None, title: str = "") -> None:
    """Write a PNG of the first two coordinates: controlled paths, and under them draws from the weighted ensemble."""
    rows = [("Controlled paths", "tab:blue", controlled.x[:SHOWN])]
    if exact is not None:
        rows.append(("Drawn by weight", "tab:orange", exact.draw(SHOWN)))
    views = [(0, 1)] if controlled.x.shape[2] == 1 else [(0, 1), (0, 2), (1, 2)]
    names = ["t", "$x_1$", "$x_2$"]
    figure = Figure(figsize=(6.0 if len(views) == 1 else 9.6, 0.4 + 2.5 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(views), squeeze=False, sharex="col", sharey="col")
    for panels, (label, color, x) in zip(grid, rows, strict=True):
        points = np.concatenate([np.broadcast_to(controlled.t[:, None], (*x.shape[:2], 1)), x[..., :2]], axis=2)
        for axes, (across, up) in zip(panels, views, strict=True):
            axes.add_collection(LineCollection(list(points[..., [across, up]]), color=color, linewidth=0.5, alpha=0.25))
            axes.plot(points[:, [0, -1], across], points[:, [0, -1], up], "k.", markersize=4)
            axes.set(xlabel=names[across], ylabel=names[up])
        panels[0].set_title(label, loc="left", fontsize="medium")
    figure.suptitle(title, parse_math=False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=100)
