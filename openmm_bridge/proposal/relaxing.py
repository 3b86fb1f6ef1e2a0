"""Structures that lie off their basins, and files that hold them relaxed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.locate import kind_of, stem_of
from openmm_bridge.inputs.readers import PDBX_SUFFIXES
from openmm_bridge.inputs.saving import structure_text
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.runs import Runs, Trace
from openmm_bridge.proposal.torsions import Kind

_URGENT = 10.0  # how much more a torsion that may set the states counts in the choice of a replica
_COLD = 1.0  # K


def unsettled(slow: Sequence[Trace], runs: Runs, n: int) -> list[Trace]:
    """The torsions in which structure `n` lies off its basin, among those that matter to the states."""

    def is_off(trace: Trace) -> bool:
        if trace in slow:
            return trace.strays(n)
        if trace.torsion.kind is Kind.SMALL_RING and trace.deserts(n):
            return True  # the shape that the ring takes may well be slow
        if slow or not trace.torsion.shapes:
            return False
        return (trace.differs and trace.deserts(n)) or (trace.keeps_apart and trace.strays(n))

    return list(filter(is_off, runs.traces))


def _typical(trace: Trace, n: int) -> float:
    """Where a torsion does not keep the structures apart, both aim at one value, so that no difference is made up."""
    return trace.settles_at(n) if trace.keeps_apart else Arc.densest(trace.runs)


def relaxed(runs: Runs, n: int) -> Array:
    """The replica of structure `n` that ended most like the others, cooled to the bottom of its basin."""
    frames = runs.last_frames[n]
    offsets = runs.pair.angles(frames) - [_typical(trace, n) for trace in runs.traces]
    weights = [trace.torsion.shapes * (_URGENT if trace.keeps_apart else 1.0) for trace in runs.traces]
    x = frames[[np.argmax(np.cos(np.radians(offsets)) @ weights)]]
    bath = replace(runs.bath, temperature=_COLD, friction=10.0)
    return runs.engine.advance(x, np.zeros_like(x), runs.rng, 1000, bath=bath).x[-1, 0].astype(float)


def write_relaxed(runs: Runs, n: int, source: Path, folder: Path) -> Path:
    """Write structure `n` relaxed, with its atoms in the System's order, and return the path."""
    writer, suffix = (app.PDBxFile, ".cif") if kind_of(source) in PDBX_SUFFIXES else (app.PDBFile, ".pdb")
    path = folder / f"{stem_of(source)}-relaxed{suffix}"
    if path.exists():  # the two files have one name
        path = path.with_stem(f"{path.stem}-2")
    path.write_text(structure_text(runs.pair.model.topology, relaxed(runs, n), writer), encoding="utf-8")
    return path
