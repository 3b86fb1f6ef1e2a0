"""Job files for a general SDE: TOML with an [sde] table."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import Field

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.locate import find_job, read_table
from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.expressions import Vocabulary
from openmm_bridge.sde.model import Sde
from openmm_bridge.sde.settings import Settings
from openmm_bridge.sde.targets import Ball, Box, Point, Target, as_point, spelled
from openmm_bridge.validation import Table, validated

DEFAULT_PATHS = 4096


class _SdeTable(Table):
    drift: Any
    diffusion: Any
    parameters: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)


class _BridgeTable(Table):
    start: Any
    end: Any
    horizon: float
    steps: int = 500


class _SamplingTable(Table):
    paths: int = Field(default=DEFAULT_PATHS, ge=1)


class _JobTable(Table):
    description: str = ""
    sde: _SdeTable
    bridge: _BridgeTable
    training: Settings = Settings()
    sampling: _SamplingTable = _SamplingTable()


@dataclass(frozen=True)
class SdeJob:
    """A checked job file."""

    name: str
    bridge: Bridge
    table: _JobTable

    @property
    def settings(self) -> Settings:
        return self.table.training

    @property
    def n_paths(self) -> int:
        return self.table.sampling.paths

    def fingerprint(self) -> str:
        """The identity of the physics and the training settings. The number of paths is no part of it."""
        identity = self.table.model_dump(include={"sde", "bridge", "training"})
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def describe(self) -> list[str]:
        """What was understood, a line for each part."""
        sde, bridge, settings = self.table.sde, self.bridge, self.settings
        parameters = ", ".join(f"{name} = {value}" for name, value in sde.parameters.items())
        return [
            *([self.table.description] if self.table.description else []),
            f"SDE in {bridge.sde.dimension} dimension{'s' * (bridge.sde.dimension > 1)}",
            f"Drift: {sde.drift}",
            f"Diffusion: {sde.diffusion}",
            *([f"Parameters: {parameters}"] if parameters else []),
            f"From {spelled(bridge.start)} to {bridge.target} at time {bridge.horizon:g}, in {bridge.steps} steps",
            f"Training: {settings.rounds} rounds of {settings.paths} paths, {settings.form} form, "
            f"{settings.recursion} recursion",
            f"Sampling: {self.n_paths} paths, for the transition {'density' if bridge.pinned else 'probability'}",
        ]

    def to_toml(self) -> str:
        """The job with every default written out."""
        return tomli_w.dumps(self.table.model_dump(exclude_none=True))


def _target(end: Any) -> Target:
    if not isinstance(end, dict):
        return Point(end)
    if set(end) == {"center", "radius"} and type(end["radius"]) in (int, float):
        return Ball(**end)
    if set(end) == {"lower", "upper"}:
        return Box(**end)
    raise InputError(
        "bridge.end must be a point, { center = [...], radius = 1.0 } or { lower = [...], upper = [...] }."
    )


def parse_job(table: dict[str, Any], source: Path) -> SdeJob:
    """Check the parsed TOML of the file `source`."""
    job = validated(_JobTable, table, source)
    try:
        start = as_point(job.bridge.start, "bridge.start")
        words = Vocabulary(len(start), job.sde.parameters)
        sde = Sde(words.formula("drift", job.sde.drift), words.formula("diffusion", job.sde.diffusion), len(start))
        bridge = Bridge(sde, start, _target(job.bridge.end), job.bridge.horizon, job.bridge.steps)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return SdeJob(source.absolute().parent.name if source.stem == "job" else source.stem, bridge, job)


def load_job(name_or_path: str | Path) -> SdeJob:
    """Read an SDE's job file, or a shipped problem by its name."""
    source = find_job(name_or_path)
    return parse_job(read_table(source), source)
