"""The report's look, and its charts of durations, weights, training and convergence."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from openmm_bridge.dynamics.langevin import BOLTZMANN
from openmm_bridge.kinetics.eyring import ATTEMPTS, KCAL
from openmm_bridge.report.paths import Sample

INK, MUTED = "#1c2733", "#66727f"
CONTROLLED, FAILED = "#6f42c1", "#9aa4ae"
CHANNELS = ("#e8590c", "#0b8a5c", "#c2255c", "#b08900", "#1864ab", "#7a4a21")
WIDTH = 10.0  # inches, of the page
_STYLE = {
    "text.parse_math": False,  # names are the user's, and are shown as they are
    "svg.fonttype": "none",
    "svg.hashsalt": "openmm-bridge",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), MUTED),
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved within this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the letters
        yield


def channel_colour(channel: int) -> str:
    return CHANNELS[channel % len(CHANNELS)]


def panels(count: int, height: float, right: float = 0.25) -> tuple[Figure, list[Axes]]:
    """Rows of up to three panels. Margins are fixed, in inches: a layout engine would draw everything twice."""
    columns, rows = min(count, 3), math.ceil(count / 3)
    figure = Figure(figsize=(WIDTH, height * rows))
    left, below, above = 0.8, 0.55, 0.35
    width = min((WIDTH - right) / columns, 6.5)
    first = (WIDTH - right - columns * width) / 2
    axes = []
    for row, column in (divmod(index, columns) for index in range(count)):
        corner = (first + column * width + left) / WIDTH, ((rows - 1 - row) * height + below) / (height * rows)
        axes.append(figure.add_axes((*corner, (width - left) / WIDTH, (height - below - above) / (height * rows))))
        axes[-1].locator_params(nbins=5)
    return figure, axes


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def embedded(figure: Figure) -> str:
    """The figure as the source of an <img>, in which a browser runs nothing."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return data_url(buffer.getvalue(), "svg+xml")


def durations(exact: Sample | None, controlled: Sample | None, frame_interval: float) -> Figure | None:
    """How long crossings take: the exact paths stacked by channel, and the controlled ones as an outline."""
    driven = np.array([trace.duration for trace in controlled.traces if trace.reactive] if controlled else [])
    physical = exact.column("duration_ps") if exact else np.array([])
    if not len(driven) + len(physical):
        return None
    figure, (axes,) = panels(1, 3.0)
    longest = max(np.quantile(values, 0.995) for values in (driven, physical) if len(values))
    width = frame_interval * max(1, math.ceil(longest / frame_interval / 40))  # whole frames, or the bars would beat
    edges = np.arange(frame_interval / 2, longest + 2 * width, width)
    if exact:
        channels, floor = exact.column("channel"), np.zeros(len(edges) - 1)
        for channel in np.unique(channels):
            top = floor + np.histogram(physical[channels == channel], edges)[0] / (len(physical) * width)
            label = f"Exact, channel {channel}" if channels.any() else "Exact"
            axes.stairs(top, edges, baseline=floor, fill=True, color=channel_colour(channel), alpha=0.8, label=label)
            floor = top
    if len(driven):
        heights = np.histogram(driven, edges)[0] / (len(driven) * width)
        axes.stairs(heights, edges, color=CONTROLLED, linewidth=1.6, label=f"Controlled ({len(driven)} of the hits)")
    axes.set(xlabel="Time from leaving the start state to entering the end state (ps)", ylabel="Density (1/ps)")
    axes.set_xlim(left=0)
    axes.legend()
    return figure


def weights(controlled: Sample) -> Figure | None:
    """The spread of the hits' log-weights."""
    logs = controlled.column("log_weight")[controlled.column("reactive").astype(bool)]
    if not len(logs):
        return None
    figure, (axes,) = panels(1, 2.5)
    axes.stairs(*np.histogram(logs, 40), fill=True, color=CONTROLLED, alpha=0.75)
    axes.set(xlabel="Log-weight of a hit (nats)", ylabel="Paths")
    return figure


def training(history: list[dict[str, float]], reviews: list[dict[str, float]]) -> Figure:
    """Each round's rollout as a line, and the trials on fresh paths as dots."""
    figure, row = panels(3, 2.7)
    curves = ("hit_fraction", "Hits (%)", 100), ("cost", "Cost (nats)", 1), ("loss", "Loss", 1)
    for axes, (name, title, scale) in zip(row, curves, strict=True):
        for records, style, colour in ((history, "-", FAILED), (reviews, "o", CONTROLLED)):
            points = np.array([(r["round"], scale * r[name]) for r in records if r.get(name) is not None])
            points = points.reshape(-1, 2)
            axes.plot(points[:, 0], points[:, 1], style, color=colour, markersize=4)
        axes.set(title=title, xlabel="Round")
        axes.locator_params("x", integer=True)
    row[0].set_ylim(-4, 104)
    return figure


def rate_history(history: list[dict[str, Any]]) -> Figure:
    """The rate and its interval as batches were added."""
    figure, (axes,) = panels(1, 2.7)
    power = math.floor(math.log10(history[-1]["per_second"]))
    batches = [point["batches"] for point in history]
    rate, low, high = np.array([[point["per_second"], *point["interval_95"]] for point in history]).T / 10.0**power
    axes.fill_between(batches, low, high, color=CHANNELS[0], alpha=0.18, linewidth=0)
    axes.plot(batches, rate, "o-", color=CHANNELS[0], markersize=4)
    axes.set(
        xlabel="Batches", ylabel=f"Rate ({power_of_ten(power)} /s)", ylim=(0, min(1.15 * high.max(), 3 * high[-1]))
    )
    axes.locator_params("x", integer=True)
    return figure


def eyring_plot(series: dict[str, Any]) -> Figure:
    """ln(k/T) against 1000/T, with the fitted line."""
    figure, (axes,) = panels(1, 3.2)
    kelvin, rates = np.array(series["temperatures_kelvin"]), np.array(series["per_second"])
    ends = np.array([0.98 * kelvin.min(), 1.02 * kelvin.max()])
    barriers = KCAL * (series["enthalpy_kcal_per_mol"] - 1e-3 * ends * series["entropy_cal_per_mol_kelvin"])
    axes.plot(1e3 / ends, math.log(ATTEMPTS) - barriers / (BOLTZMANN * ends), color=MUTED, linewidth=1)
    axes.errorbar(1e3 / kelvin, np.log(rates / kelvin), series["standard_errors"] / rates, fmt="o", color=CHANNELS[0])
    for temperature, rate in zip(kelvin, rates, strict=True):
        place = 1e3 / temperature, math.log(rate / temperature)
        axes.annotate(f"{temperature:g} K", place, (6, 4), textcoords="offset points", color=MUTED)
    axes.set(xlabel="1000 K / T", ylabel="ln(k / T), with k per second and T in K")
    return figure


def power_of_ten(power: int) -> str:
    return "10" + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
