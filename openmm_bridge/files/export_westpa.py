"""Basis states and start states for WESTPA, as OpenMM's State files."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.files.reading import PathFile, Row, SavedRun, crossing

DEFAULT_PATHS = 50
STATES_PER_PATH = 8
LEAST_LOG = -600.0  # of a probability that WESTPA can still split
MOST_CHANCE = 0.01  # that states from controlled paths hold together
State = tuple[str, float, Array, Array]  # label, probability, positions, velocities


def _bare_context(run: SavedRun) -> openmm.Context:
    """A Context without forces, which only serves to make States."""
    system = openmm.System()
    for _ in range(run.transition.system.getNumParticles()):
        system.addParticle(1.0)
    system.setDefaultPeriodicBoxVectors(*run.transition.system.getDefaultPeriodicBoxVectors())
    return openmm.Context(system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference"))


def _start_states(run: SavedRun, file: PathFile, rows: list[Row], kind: str) -> Iterator[State]:
    """Frames strictly between the states, evenly along each crossing."""
    transition, mean = run.transition, sum(row.get("log_weight", 0) / len(rows) for row in rows)
    for row in rows:
        x, v = file.read("coordinates", row), file.read("velocities", row)
        inner = np.arange(len(x))[crossing(transition, transition.space.values(x))][1:-1]
        if not (count := min(STATES_PER_PATH, len(inner))):
            continue
        if kind == "exact":
            # In a steady state, the chance to be on the way is the rate times the time that the way takes.
            chance = 1e-12 * run.summary["rate"]["per_second"] * (row["duration_ps"] - transition.frame_interval)
        else:
            # No rate is known. This is Jensen's lower bound on the chance of a hit within the horizon.
            chance = min(run.summary["controlled"]["hit_fraction"] * math.exp(max(mean, LEAST_LOG)), MOST_CHANCE)
        for frame in inner[((np.arange(count) + 0.5) * len(inner) / count).astype(int)]:
            yield f"start-{row['path']:06d}-{frame:05d}", chance / count / len(rows), x[frame], v[frame]


def _basis_states(run: SavedRun, count: int, total: float) -> Iterator[State]:
    """The first frames of controlled paths, which are equilibrium draws from the start state."""
    with run.paths("controlled", solvated=True) as file:
        for row in file.rows(count):
            x, v = (file.read(node, row | {"n_frames": 1})[0] for node in ("coordinates", "velocities"))
            yield f"basis-{row['path']:06d}", total / min(count, len(file)), x, v


def write_states(folder: Path, run: SavedRun, file: PathFile, kind: str, limit: int | None) -> dict[str, Any]:
    """Write sstates.txt and bstates.txt, whose probabilities add up to 1, and the states that they name."""
    limit, space = limit or DEFAULT_PATHS, run.transition.space
    rows = [row for row in file.rows(limit) if row.get("reactive", True)]
    context = _bare_context(run)
    (folder / "states").mkdir()
    with (folder / "variables.csv").open("w", newline="") as table:
        values = csv.writer(table)
        values.writerow(["label", *(f"variable_{column}" for column in range(len(space)))])

        def write(name: str, states: Iterator[State]) -> float:
            total = 0.0
            with (folder / name).open("w") as listing:
                listing.write("# label probability auxref\n")
                for label, probability, x, v in states:
                    context.setPositions(x.astype(float))
                    context.setVelocities(v.astype(float))
                    state = context.getState(getPositions=True, getVelocities=True)
                    (folder / "states" / f"{label}.xml").write_text(openmm.XmlSerializer.serialize(state))
                    listing.write(f"{label} {probability:.17g} states/{label}.xml\n")
                    values.writerow([label, *(f"{value:.7g}" for value in space.values(x))])
                    total += probability
            return total

        on_the_way = write("sstates.txt", _start_states(run, file, rows, kind))
        if not on_the_way:
            raise InputError("None of the chosen paths reaches the end state through a frame between the states.")
        if on_the_way >= 1:
            raise InputError("The transition is not rare: its paths last longer than the wait between them.")
        write("bstates.txt", _basis_states(run, limit, 1 - on_the_way))
    return {"n_paths": len(rows), "start_probability": on_the_way}
