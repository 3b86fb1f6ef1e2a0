"""The range of each slow torsion in each of the two states."""

import numpy as np

from openmm_bridge.molecule.symmetry import Symmetry
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.homes import Homes
from openmm_bridge.proposal.runs import GAP, Trace
from openmm_bridge.proposal.symmetry import twin_of
from openmm_bridge.proposal.torsions import Kind

Ranges = dict[Trace, Arc]  # of one state

_SMALL_RING_CORE = 0.99  # the share of frames within each range, since a state must hold all of them at once


def _share(trace: Trace) -> float:
    roomy = trace.torsion.kind is Kind.SMALL_RING and trace.gap >= 3 * GAP
    return _SMALL_RING_CORE if roomy else trace.core_share


def _separate_ranges(trace: Trace, homes: Homes) -> list[Arc]:
    widest = [Arc.holding(angles, _share(trace)) for angles in homes[trace]]
    cores = widest if widest[0].gap(widest[1]) >= GAP else trace.basins.cores
    return [core.rounded_around(value) for core, value in zip(cores, trace.values, strict=True)]


def _symmetric_ranges(homes: Homes, symmetry: Symmetry) -> tuple[Ranges, Ranges] | None:
    """Ranges from the frames of both states together, if the symmetry takes each torsion to another of them."""
    start, end = {}, {}
    for trace in homes:
        if (twin := twin_of(trace, symmetry, homes)) is None:
            return None
        pooled = np.concatenate([homes[twin][0], symmetry.sign * homes[trace][1]])
        core = Arc.holding(pooled, min(_share(trace), _share(twin)))
        start[twin] = core.rounded_around(twin.values[0], symmetry.sign * trace.values[1])
        end[trace] = start[twin].mirrored() if symmetry.sign < 0 else start[twin]
    if not all(start[trace].gap(end[trace]) for trace in homes):
        return None
    return {trace: start[trace] for trace in homes}, end


def state_ranges(homes: Homes, symmetry: Symmetry | None) -> tuple[Ranges, Ranges]:
    if symmetry and (symmetric := _symmetric_ranges(homes, symmetry)):
        return symmetric
    arcs = {trace: _separate_ranges(trace, homes) for trace in homes}
    return {trace: arcs[trace][0] for trace in arcs}, {trace: arcs[trace][1] for trace in arcs}
