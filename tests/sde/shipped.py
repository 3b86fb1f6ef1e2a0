"""The shipped SDE problems and their variants, each with its truth."""

import tomllib
from pathlib import Path

import numpy as np
from openmm import unit
from scipy import stats
from sde import truth

from openmm_bridge.sde import Bridge, Overdamped, SdeJob, parse_job

SYSTEMS = Path(__file__).parents[2] / "systems"
NAMES = [
    "double-well",
    "cox-ingersoll-ross",
    "ornstein-uhlenbeck",
    "muller-brown",
    "cell-normal",
    "cell-rare",
    "cell-multimodal",
]
CELL_BOUNDS = {
    "cell-normal": [(-0.2, 2.3), (-0.4, 0.7)],
    "cell-rare": [(-0.15, 1.55), (-0.35, 1.15)],
    "cell-multimodal": [(-1.15, 1.85)] * 2,
}


def job(name: str) -> SdeJob:
    """A shipped job. "double-well:5" sets the barrier, and "ornstein-uhlenbeck:50" the dimension."""
    base, _, variant = name.partition(":")
    source = SYSTEMS / base / "job.toml"
    table = tomllib.loads(source.read_text(encoding="utf-8"))
    if variant and base == "double-well":
        table["sde"]["parameters"]["barrier"] = float(variant)
    if variant and base == "ornstein-uhlenbeck":
        table["bridge"]["start"], table["bridge"]["end"] = np.eye(int(variant))[:2].tolist()
    return parse_job(table, source)


def bridge(name: str) -> Bridge:
    """As `job`, and "muller-brown:openmm" takes its forces from OpenMM."""
    found = job(name).bridge
    if name != "muller-brown:openmm":
        return found
    system, temperature = truth.muller_brown_system(), truth.MULLER_BROWN_TEMPERATURE
    sde = Overdamped(system, np.zeros((1, 3)), temperature, 1 / unit.picosecond, axes="xy")
    return Bridge(sde, found.start, found.target, found.horizon, found.steps)


def answers(name: str) -> tuple[truth.TrueBridge, float]:
    """The continuous bridge, and the log of the transition density under Euler steps."""
    base, _, variant = name.partition(":")
    found = job(name).bridge
    start, end, horizon, steps = question = found.start.numpy(), found.anchor.numpy(), found.horizon, found.steps
    if base == "ornstein-uhlenbeck":
        law = truth.linear_euler_law(start, -2 * np.eye(len(start)), 0.1 * np.eye(len(start)), horizon, steps)
        return truth.ornstein_uhlenbeck(*question, 2.0, 0.1), float(stats.multivariate_normal.logpdf(end, *law))
    if base == "cox-ingersoll-ross":
        density = truth.euler_chain(lambda x: 1 - x, np.sqrt, start[0], np.linspace(0.05, 3, 400) ** 2, horizon, steps)
        return truth.cox_ingersoll_ross(*question), float(density(end)[0])
    if base == "double-well":
        grid = truth.Grid(truth.double_well(float(variant or 3)), 1.0, [(-2.2, 2.2)], 0.02)
        return grid.bridge(*question, substeps=4), grid.euler_log_density(*question)
    if base == "muller-brown":
        grid = truth.Grid(truth.muller_brown, 3.0, [(-1.5, 1.15), (-0.4, 2.1)], 0.02)
    else:
        grid = truth.Grid(truth.cell, 0.1, CELL_BOUNDS[base], 0.01)
    return grid.bridge(*question), grid.euler_log_density(*question)
