"""What makes a frame the same molecule: its stereocentres, its double bonds, and the wells of motions that are held."""

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.regions import NO_WALLS, Walls
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.rotors import Quartet
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Region, Space, labels_in
from openmm_bridge.variables.spans import Span, ranges_of

PLANAR = 0.5  # |cos| of a stiff bond's torsion. With less, crowding has twisted it out of both its isomers


def _half_circle(atoms: Quartet, middle: float) -> Span:
    return Span(Torsion(str(atoms), atoms), middle - np.pi / 2, np.pi)


def held_isomers(system: MolecularSystem) -> list[Span]:
    """The stiff bonds that keep their isomer: those that share it in all structures, and do not part the states.

    Once motions have been timed, their times decide for all but double bonds and the bonds of small rings.
    """
    molecule, parting, held = system.molecule, system.parting_sites, []
    for atoms in molecule.stiff_torsions if system.holds is None else molecule.fixed_torsions:
        cosines = np.cos([dihedral(structure, atoms) for structure in system.structures])
        if frozenset(atoms[1:3]) not in parting and (cosines.min() > PLANAR or cosines.max() < -PLANAR):
            held.append(_half_circle(atoms, 0.0 if cosines[0] > 0 else np.pi))
    return held


class Identity:
    """Tells frames of a system's molecule from those of its isomers, which heat and a bias could also reach."""

    def __init__(self, system: MolecularSystem) -> None:
        spans = [*held_isomers(system), *(system.holds or ())]
        self.held_sites = {site for span in spans for site in system.sites(span.variable)}
        for corners in map(tuple, system.molecule.stereocentres.tolist()):
            # The torsion of a tetrahedron's corners has the sign of its volume.
            signs = np.sign([dihedral(structure, corners) for structure in system.structures])
            if (signs == signs[0]).all():
                spans.append(_half_circle(corners, signs[0] * np.pi / 2))
        self.space = Space([span.variable for span in spans], system.box)
        self.walls = Walls(Region("identity", ranges_of(spans), self.space).table, True) if spans else NO_WALLS

    def kept(self, x: Array) -> Array:
        """Whether each frame is still the same molecule."""
        if not self.walls.inside:
            return np.ones(len(x), bool)
        return labels_in(self.walls.ranges, self.space.values(x)) == 0
