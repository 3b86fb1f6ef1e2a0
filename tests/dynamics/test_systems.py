"""Plain facts about a System."""

import numpy as np
import pytest
from dynamics.cases import AMBER14, force_field, structure
from openmm import app, unit

from openmm_bridge import State, Torsion, Transition


@pytest.mark.parametrize(("constraints", "femtoseconds"), [(None, 1), (app.HBonds, 2)])
def test_rigid_water_alone_does_not_lengthen_the_default_step(constraints, femtoseconds):
    topology, positions = structure("alanine")
    residue = topology.addResidue("HOH", topology.addChain())
    oxygen = topology.addAtom("O", app.element.oxygen, residue)
    for name in ("H1", "H2"):
        topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, residue))
    positions = np.concatenate([positions, 2 + np.array([[0, 0, 0], [0.096, 0, 0], [-0.024, 0.093, 0]])])
    system = force_field(*AMBER14, "amber14/tip3p.xml").createSystem(topology, constraints=constraints, rigidWater=True)
    assert system.getNumConstraints() >= 3
    index = {(atom.residue.index, atom.name): atom.index for atom in topology.atoms()}
    phi = Torsion("phi", [index[key] for key in ((0, "C"), (1, "N"), (1, "CA"), (1, "C"))])
    start = State("start", positions, {"phi": [-170, -10] * unit.degree})
    end = State("end", positions * [-1, 1, 1], {"phi": [10, 170] * unit.degree})
    assert Transition(system, topology, [phi], start, end).bath.timestep == pytest.approx(femtoseconds / 1000)
