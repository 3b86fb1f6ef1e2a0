"""A Transition as a job that needs nothing but its own files."""

import copy
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.continuum import is_continuum
from openmm_bridge.inputs.about import About
from openmm_bridge.inputs.job import KINDS, Job, parse_job
from openmm_bridge.inputs.saving import structure_text
from openmm_bridge.transition import Transition
from openmm_bridge.variables.kinds import RMSD, Pucker, Variable


def _measure(variable: Variable, value: float) -> str:
    return f"{np.degrees(value):.6g} deg" if variable.unit == unit.radian else f"{value:.6g} nm"


def job_of(transition: Transition, about: About, solvent: str | None = None) -> Job:
    """The job of a transition whose variables are of the kinds that a job file has. `about` is its system's.

    A `solvent` takes the place of the one that it has by name.
    """
    bath, variables = transition.bath, transition.space.variables
    with tempfile.TemporaryDirectory() as scratch:

        def written(name: str, x: Array) -> str:
            Path(scratch, name).write_text(structure_text(transition.topology, x), encoding="utf-8")
            return name

        def entry(column: int, variable: Variable) -> dict[str, Any]:
            atoms = list(variable.atoms)
            if isinstance(variable, RMSD):
                return {"rmsd": atoms, "reference": written(f"reference-{column}.pdb", variable.reference)}
            if isinstance(variable, Pucker):
                return {"pucker": atoms, "pattern": list(variable.pattern)}
            return {next(key for key, kind in KINDS.items() if type(variable) is kind): atoms}

        states = {}
        for file, state, region in zip(("start.pdb", "end.pdb"), transition.states, transition.regions, strict=True):
            states[state.name] = {"structure": written(file, state.positions)} | {
                variables[column].name: [_measure(variables[column], end) for end in (low, low + width)]
                for column, (low, width) in region.bounds.items()
            }
        names = {"name": about.name, "origin": about.force_field}
        system = copy.deepcopy(transition.system)
        if (own := about.model.table.solvent) and transition.box is None:
            names["solvent"] = solvent or own
            for index in (n for n in reversed(range(system.getNumForces())) if is_continuum(system.getForce(n))):
                system.removeForce(index)
        Path(scratch, "system.xml").write_text(openmm.XmlSerializer.serialize(system), encoding="utf-8")
        dynamics = {
            "temperature": f"{bath.temperature!r} K",
            "friction": f"{bath.friction!r} /ps",
            "timestep": f"{bath.timestep!r} ps",
            "engine": transition.engine_choice,
        }
        table = {
            "system": {"xml": "system.xml", **names},
            "dynamics": dynamics | ({"platform": transition.platform} if transition.platform else {}),
            "variables": {variable.name: entry(column, variable) for column, variable in enumerate(variables)},
            "states": states,
            "transition": {"from": transition.start.name, "to": transition.end.name},
        }
        job = parse_job(table, Path(scratch, "job.toml"))
    return replace(job, source=None)
