"""Whether one state is the other's mirror image, or the other with like atoms exchanged."""

from collections.abc import Iterable

import networkx as nx

from openmm_bridge.inputs.matching import Handedness
from openmm_bridge.molecule.chemistry import HYDROGEN
from openmm_bridge.molecule.symmetry import Symmetry, renamings
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.homes import Homes
from openmm_bridge.proposal.runs import STRAY, Runs, Trace
from openmm_bridge.proposal.torsions import Kind

_VISITED = 0.99  # the share of a run's frames that marks where a torsion goes
_BULK, _SHARED = 0.95, 0.6  # the range that holds the first share of a basin must hold the second of its twin's image


def twin_of(trace: Trace, symmetry: Symmetry, among: Iterable[Trace]) -> Trace | None:
    """The torsion that is in the start state what `trace` is in the end state."""
    atoms = tuple(symmetry.order[list(trace.torsion.atoms)])
    return next((other for other in among if other.torsion.atoms in (atoms, atoms[::-1])), None)


def find_symmetry(homes: Homes, runs: Runs) -> Symmetry | None:
    """The simplest one that takes the start state to the end state, as far as the runs show."""
    pair, start = runs.pair, runs.pair.structures[0]
    elements = [atom.element for atom in pair.model.topology.atoms()]
    solute = {atom for trace in homes for atom in nx.node_connected_component(pair.graph, trace.torsion.atoms[0])}
    bonds = {frozenset(trace.torsion.bond) for trace in homes}
    handedness = Handedness(pair.graph, elements, start, None)
    # Any other centre has two hydrogens, whose exchange restores it.
    branched = [
        centre
        for centre, around in handedness.centres.items()
        if sum(pair.molecule.numbers[atom] == HYDROGEN for atom in around) < 2
    ]
    visited = {
        column: Arc.holding(homes[trace][1] if trace in homes else runs.long_runs[trace][1], _VISITED)
        for column, trace in enumerate(runs.traces)
        if trace in homes or not (trace.torsion.kind is Kind.SYMMETRIC or trace.torsion.light)
    }

    def basins_match(symmetry: Symmetry, trace: Trace) -> bool:
        if twin := twin_of(trace, symmetry, homes):
            images = symmetry.sign * homes[twin][0]
        else:
            frames = symmetry.apply(runs.last_frames[0])
            images = pair.angles(frames)[:, runs.traces.index(trace)]
        return bool((Arc.holding(homes[trace][1], _BULK).distance(images) == 0).mean() >= _SHARED)

    def holds(symmetry: Symmetry) -> bool:
        image = symmetry.apply(start[None])[0]
        if {frozenset(symmetry.order[list(bond)]) for bond in bonds} != bonds:
            return False
        if any(handedness.is_inverted(image, centre) for centre in branched):
            return False
        angles = pair.angles(image)
        if any(arc.distance(angles[column]) > STRAY for column, arc in visited.items()):
            return False
        return all(basins_match(symmetry, trace) for trace in homes)

    found = (Symmetry(order, sign) for order in renamings(pair.graph, elements, solute) for sign in (1, -1))
    return min(filter(holds, found), key=lambda each: (len(each.exchanged), -each.sign), default=None)
