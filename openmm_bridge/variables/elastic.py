"""How a molecule gives way to a force along a variable, where no bond can simply turn, as in a ring.

In mass-weighted coordinates the soft direction of a variable ξ is (ω² + K)⁻¹ ∇ξ. K = Σ k ∇q ∇qᵀ holds the stiff
coordinates q: bonds, angles, flat atoms and double bonds. The direction leaves those almost as they are, and so carries
each ring atom's substituents along. Only the orders of magnitude of the stiffnesses k matter.
"""

from itertools import combinations

import numpy as np

from openmm_bridge.dynamics.batched.elastic import Stiffness
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.variables.kinds import Angle, Distance, Torsion, Variable
from openmm_bridge.variables.space import Space

MAX_ATOMS = 200  # the work grows as the cube of this
SOFT_FREQUENCY = 20.0  # ω, in 1/ps: that of a ring's pucker
STIFFNESS = {Distance: 2.5e5, Angle: 400.0, Torsion: 60.0}  # kJ/mol for a square nm or radian


def stiff_coordinates(molecule: Molecule) -> list[Variable]:
    graph = molecule.graph
    bent = (centre for centre in graph if centre not in molecule.straight)
    return [
        *(Distance("", bond) for bond in graph.edges),
        *(Angle("", (a, centre, b)) for centre in bent for a, b in combinations(graph[centre], 2)),
        *(Torsion("", atoms) for atoms in (*molecule.trigonal.values(), *molecule.stiff_torsions)),
    ]


def stiffness_of(molecule: Molecule) -> Stiffness:
    """The stiff coordinates as the kernels take them, with atoms numbered within the solute."""
    coordinates = stiff_coordinates(molecule)
    internals = Space(coordinates).within(molecule.atoms).internals
    return Stiffness(internals, np.array([STIFFNESS[type(q)] for q in coordinates], np.float32), SOFT_FREQUENCY**2)
