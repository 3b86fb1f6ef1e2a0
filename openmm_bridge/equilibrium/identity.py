"""What makes a frame the same molecule: its stereocentres, and the isomers of its amides and double bonds."""

import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.rotors import Quartet
from openmm_bridge.transition import Transition
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Region, Space

PLANAR = 0.5  # |cos| of a stiff bond's torsion. With less, crowding has twisted it out of both its isomers


def held_bonds(transition: Transition) -> list[Quartet]:
    """The stiff bonds that keep their isomer: those that share it in both structures, and do not part the states."""
    variables, (start, end) = transition.space.variables, transition.regions
    parting = [variables[column] for column in start.bounds.keys() & end.bounds.keys() if not start.meets(end, column)]
    changing = {frozenset(variable.atoms[1:3]) for variable in parting if isinstance(variable, Torsion)}
    held = []
    for atoms in transition.molecule.stiff_torsions:
        cosines = np.cos([dihedral(structure, atoms) for structure in transition.structures])
        if frozenset(atoms[1:3]) not in changing and (cosines.min() > PLANAR or cosines.max() < -PLANAR):
            held.append(atoms)
    return held


class Identity:
    """Tells frames of the transition's molecule from those of its isomers, which heat and a bias could also reach."""

    def __init__(self, transition: Transition) -> None:
        middles = {}  # of the half circle in which each torsion stays
        for atoms in held_bonds(transition):
            middles[atoms] = 0.0 if np.cos(dihedral(transition.structures[0], atoms)) > 0 else np.pi
        for corners in map(tuple, transition.molecule.stereocentres.tolist()):
            # The torsion of a tetrahedron's corners has the sign of its volume.
            first, second = (np.sign(dihedral(structure, corners)) for structure in transition.structures)
            if first == second:
                middles[corners] = first * np.pi / 2
        ranges = {
            str(atoms): ((m - np.pi / 2) * unit.radian, (m + np.pi / 2) * unit.radian) for atoms, m in middles.items()
        }
        self._space = Space([Torsion(str(atoms), atoms) for atoms in middles], transition.box)
        self._region = Region("identity", ranges, self._space) if ranges else None

    def kept(self, x: Array) -> Array:
        """Whether each frame is still the same molecule."""
        return np.ones(len(x), bool) if self._region is None else self._region.contains(self._space.values(x))
