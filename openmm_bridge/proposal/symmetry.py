"""Whether one state is the other's mirror image, or the other with like atoms exchanged."""

from collections.abc import Iterable
from dataclasses import dataclass

import networkx as nx

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.matching import Handedness, symmetries
from openmm_bridge.molecule.chemistry import HYDROGEN
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.homes import Homes
from openmm_bridge.proposal.runs import STRAY, Runs, Trace
from openmm_bridge.proposal.torsions import Kind

_VISITED = 0.99  # the share of a run's frames that marks where a torsion goes
_BULK, _SHARED = 0.95, 0.6  # the range that holds the first share of a basin must hold the second of its twin's image


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Atom i of the end state lies where atom order[i] of the start state does, or of its mirror image."""

    order: Array
    mirror: bool

    @property
    def exchanged(self) -> list[int]:
        return [atom for atom, image in enumerate(self.order) if atom != image]

    def source(self, trace: Trace, among: Iterable[Trace]) -> Trace | None:
        """The torsion that is in the start state what `trace` is in the end state."""
        atoms = tuple(self.order[list(trace.torsion.atoms)])
        return next((other for other in among if other.torsion.atoms in (atoms, atoms[::-1])), None)

    @property
    def sign(self) -> int:
        return -1 if self.mirror else 1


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
        if twin := symmetry.source(trace, homes):
            images = symmetry.sign * homes[twin][0]
        else:
            frames = symmetry.sign * runs.last_frames[0][:, symmetry.order]
            images = pair.angles(frames)[:, runs.traces.index(trace)]
        return bool((Arc.holding(homes[trace][1], _BULK).distance(images) == 0).mean() >= _SHARED)

    def holds(symmetry: Symmetry) -> bool:
        image = symmetry.sign * start[symmetry.order]
        if {frozenset(symmetry.order[list(bond)]) for bond in bonds} != bonds:
            return False
        if any(handedness.is_inverted(image, centre) for centre in branched):
            return False
        angles = pair.angles(image)
        if any(arc.distance(angles[column]) > STRAY for column, arc in visited.items()):
            return False
        return all(basins_match(symmetry, trace) for trace in homes)

    found = (Symmetry(order, mirror) for order in symmetries(pair.graph, elements, solute) for mirror in (False, True))
    return min(filter(holds, found), key=lambda each: (len(each.exchanged), each.mirror), default=None)
