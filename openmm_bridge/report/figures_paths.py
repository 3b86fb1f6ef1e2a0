"""Paths over the free-energy surface."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from openmm_bridge.arrays import Array
from openmm_bridge.files.reading import spread
from openmm_bridge.report.figures import CONTROLLED, FAILED, INK, channel_colour, panels
from openmm_bridge.report.paths import Axis, Sample, Trace
from openmm_bridge.store import Record

DRAWN = {"exact": 70, "controlled": 30}  # paths in a panel
DRAWN_TIME, FEWEST_DRAWN = 40.0, 5  # ps of all of them, since long paths would paint the panel over
POINTS = 150  # of one line
_DEPTHS = LinearSegmentedColormap.from_list("depths", ["#3f6f9f", "#86b1d3", "#c9dfee", "#f3f8fb"])
_TIME = Axis("Time since leaving the start state", "ps", 1.0, 0.0)


def _copies(points: Array, axes: tuple[Axis, Axis]) -> list[Array]:
    """A line, unwrapped, in every periodic image in which some of it shows."""
    periods = np.array([axis.period for axis in axes])
    turns = np.round(np.diff(points, axis=0, prepend=points[:1]) / np.where(periods > 0, periods, np.inf)).cumsum(0)
    line = (points - turns * periods)[spread(len(points), POINTS)]
    return [line + shift * periods for shift in np.unique(turns, axis=0)]


def _scale(axes: Axes, name: str, axis: Axis) -> None:
    settings: dict[str, Any] = {f"{name}label": axis.label}
    if axis.period:
        settings |= {f"{name}ticks": np.linspace(-0.5, 0.5, 5) * axis.period}
        settings |= {f"{name}lim": (-axis.period / 2, axis.period / 2)}
    axes.set(**settings)


@dataclass(frozen=True)
class Landscape:
    """What paths are drawn over. A view is a pair of variables' columns, with None for time."""

    axes: list[Axis]
    states: list[dict[str, Any]]  # as in the summary
    surface: Record  # as in free_energy.npz; empty without a converged ensemble
    columns: list[int]  # the variables to show, those that define the states first

    def _axis(self, column: int | None) -> Axis:
        return _TIME if column is None else self.axes[column]

    def _centres(self, column: int) -> Array:
        return self.surface[f"centres/{column}"] * self.axes[column].scale

    def _contours(self, axes: Axes, view: tuple[int | None, int]) -> Any:
        energies = self.surface.get(f"plane/{view[0]}-{view[1]}")
        if view[0] is None or energies is None or not np.isfinite(energies).any():
            return None
        grid = []
        for dimension, column in enumerate((view[0], view[1])):
            centres, period = self._centres(column), self.axes[column].period
            if period:
                energies = np.take(energies, range(-1, len(centres) + 1), dimension, mode="wrap")
                centres = np.concatenate([centres[-1:] - period, centres, centres[:1] + period])
            grid.append(centres)
        planes = [values[np.isfinite(values)] for name, values in self.surface.items() if name.startswith("plane/")]
        levels = MaxNLocator(12).tick_values(0, max(1.0, np.quantile(np.concatenate(planes), 0.97)))
        return axes.contourf(*grid, np.ma.masked_invalid(energies.T), levels, cmap=_DEPTHS, extend="max")

    def _spans(self, state: dict[str, Any], axis: Axis, limits: tuple[float, float]) -> list[tuple[float, float]]:
        """The parts of an axis that a state covers, the widest first."""
        if axis is _TIME or axis.name not in state["ranges"]:
            return [limits]
        low, high = (end * axis.scale for end in state["ranges"][axis.name])
        shifts = {0.0, -axis.period, axis.period}
        spans = [(max(low + shift, limits[0]), min(high + shift, limits[1])) for shift in shifts]
        return sorted((span for span in spans if span[0] < span[1]), key=lambda span: span[0] - span[1])

    def _outline_states(self, axes: Axes, across: Axis, up: Axis) -> None:
        xlim, ylim = axes.get_xlim(), axes.get_ylim()
        for state in self.states:
            if not any(axis is not _TIME and axis.name in state["ranges"] for axis in (across, up)):
                continue
            boxes = [(x, y) for x in self._spans(state, across, xlim) for y in self._spans(state, up, ylim)]
            for (left, right), (bottom, top) in boxes:
                size = right - left, top - bottom
                axes.add_patch(Rectangle((left, bottom), *size, fill=False, ec=INK, lw=0.8, ls=(0, (4, 3)), zorder=4))
            for x, y in boxes[:1]:
                plate = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": "none", "alpha": 0.9}
                # A name near an edge runs inward from it.
                middle = (sum(x) / 2 - xlim[0]) / (xlim[1] - xlim[0])
                side = 0 if middle < 0.12 else 2 if middle > 0.88 else 1
                axes.annotate(
                    state["name"],
                    ((x[0], sum(x) / 2, x[1])[side], y[1]),
                    (5 - 5 * side, -7),
                    textcoords="offset points",
                    ha=("left", "center", "right")[side],
                    va="top",
                    weight="bold",
                    bbox=plate,
                    zorder=5,
                )
        axes.set(xlim=xlim, ylim=ylim)

    def _points(self, trace: Trace, view: tuple[int | None, int]) -> Array:
        across = trace.time - trace.time[trace.crossing.start] if view[0] is None else trace.values[:, view[0]]
        return np.stack([across, trace.values[:, view[1]]], 1)

    def _panel(self, axes: Axes, view: tuple[int | None, int], kind: str, sample: Sample) -> Any:
        pair = self._axis(view[0]), self._axis(view[1])
        filled = self._contours(axes, view)
        approaches, crossings, colours = [], [], []
        duration = np.mean([np.ptp(trace.time[trace.crossing]) for trace in sample.traces])
        count = min(DRAWN[kind], max(FEWEST_DRAWN, int(DRAWN_TIME / max(duration, 1e-9))))
        for trace in (sample.traces[index] for index in spread(len(sample.traces), count)):
            points = self._points(trace, view)
            if kind == "controlled":
                approaches += _copies(points[: trace.crossing.start + 1], pair)
            lines = _copies(points[trace.crossing], pair)
            colour = channel_colour(trace.row["channel"]) if kind == "exact" else CONTROLLED
            crossings += lines
            colours += [colour if trace.reactive else FAILED] * len(lines)
        pale = float(np.clip(3 / len(sample.traces), 0.18, 0.5))
        axes.add_collection(LineCollection(approaches, colors=CONTROLLED, linewidths=0.5, alpha=pale, zorder=2))
        axes.add_collection(LineCollection(crossings, colors=colours, linewidths=0.9, alpha=0.6, zorder=3))
        axes.use_sticky_edges = False
        axes.autoscale_view()
        _scale(axes, "x", pair[0])
        _scale(axes, "y", pair[1])
        axes.spines[:].set_visible(True)
        return filled

    def _figure(self, contents: list[tuple[tuple[int | None, int], str, Sample]], height: float, alike: bool) -> Figure:
        shaded = any(f"plane/{view[0]}-{view[1]}" in self.surface for view, _, _ in contents)
        figure, row = panels(len(contents), height, right=0.95 if shaded else 0.25)
        fills = [self._panel(axes, *content) for axes, content in zip(row, contents, strict=True)]
        xlims, ylims = np.array([(axes.get_xlim(), axes.get_ylim()) for axes in row]).transpose(1, 0, 2)
        for axes, (view, kind, _) in zip(row, contents, strict=True):
            if alike:
                axes.set(title=f"{kind.capitalize()} paths", ylim=(ylims.min(), ylims.max()))
                if view[0] is not None:
                    axes.set_xlim(xlims.min(), xlims.max())
            self._outline_states(axes, self._axis(view[0]), self._axis(view[1]))
        if filled := next((fill for fill in fills if fill is not None), None):
            box = row[min(len(row), 3) - 1].get_position()
            bar = figure.add_axes((box.x1 + 0.02, box.y0, 0.014, box.height))
            figure.colorbar(filled, cax=bar, label="Free energy (kJ/mol)").outline.set_visible(False)  # type: ignore[operator]
        return figure

    def paths(self, samples: dict[str, Sample]) -> Figure:
        """Each kind of path over the first two variables, or against time if there is only one."""
        view = (self.columns[0], self.columns[1]) if len(self.columns) > 1 else (None, self.columns[0])
        return self._figure([(view, kind, sample) for kind, sample in samples.items()], 4.7, alike=True)

    def other_views(self, kind: str, sample: Sample) -> Figure | None:
        """The first variable against the third and each later one."""
        views = [((self.columns[0], column), kind, sample) for column in self.columns[2:]]
        return self._figure(list(views), 3.2 if len(views) > 2 else 4.2, alike=False) if views else None

    def profiles(self) -> Figure | None:
        """The free energy along each variable."""
        if not (columns := [column for column in self.columns if f"profile/{column}" in self.surface]):
            return None
        figure, row = panels(len(columns), 2.7)
        for axes, column in zip(row, columns, strict=True):
            axes.plot(self._centres(column), self.surface[f"profile/{column}"], color="#3f6f9f", linewidth=1.8)
            _scale(axes, "x", self.axes[column])
            axes.set(ylabel="Free energy (kJ/mol)", ylim=(0, 1.2 * axes.get_ylim()[1]))
            self._outline_states(axes, self.axes[column], _TIME)
        return figure
