"""Diffusion bridges for any stochastic differential equation. See docs/sde.md."""

from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.job import SdeJob, load_job, parse_job
from openmm_bridge.sde.model import Sde
from openmm_bridge.sde.overdamped import Overdamped
from openmm_bridge.sde.plot import plot_paths
from openmm_bridge.sde.run import load_control, run_job, save_control
from openmm_bridge.sde.sampling import Density, Paths, ensemble, resample, sample
from openmm_bridge.sde.settings import Settings
from openmm_bridge.sde.targets import Ball, Box, Point
from openmm_bridge.sde.training import train

__all__ = [
    "Ball",
    "Box",
    "Bridge",
    "Control",
    "Density",
    "Overdamped",
    "Paths",
    "Point",
    "Sde",
    "SdeJob",
    "Settings",
    "ensemble",
    "load_control",
    "load_job",
    "parse_job",
    "plot_paths",
    "resample",
    "run_job",
    "sample",
    "save_control",
    "train",
]
