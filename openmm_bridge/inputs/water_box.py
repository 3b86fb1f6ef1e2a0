"""A model in a box of TIP3P water at the density of 1 bar, with ions that cancel its charge."""

import math
from dataclasses import replace

import numpy as np
import openmm
from openmm import app, unit
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.continuum import charged_force
from openmm_bridge.dynamics.systems import constraints_of, masses_of, plain
from openmm_bridge.errors import InputError
from openmm_bridge.inputs import quantities
from openmm_bridge.inputs.model import Model
from openmm_bridge.molecule.packing import cavities, gaps, making_room, radii_of, superposed, trial_points
from openmm_bridge.units import positive

PARAMETERS = "amber14/tip3p.xml"  # with Joung and Cheatham's ions
CUTOFF = 1.0  # nm
MARGIN, LEAST_MARGIN = 1.2, 0.5  # nm between the solute and its images: by default, and at the least
NARROWEST, WIDEST = 1.5, 7.0  # nm, of a box
LIQUID = (250.0, 400.0)  # K
DENSITY = np.polynomial.Polynomial([32.93, -0.0307, -9.5e-5])  # molecules in a cubic nm, in powers of T − 300 K
SKIN = 0.045  # nm beyond its atoms' radii, within which a solute has its partial molar volume
_BOND, _HALF_ANGLE = 0.09572, math.radians(104.52 / 2)
_WATER = _BOND * np.array([[0, 0, 0], *([sign * math.sin(_HALF_ANGLE), math.cos(_HALF_ANGLE), 0] for sign in (1, -1))])


def _side(model: Model) -> float:
    extent = max(pdist(x).max(initial=0) for x in model.positions)
    if model.table.box is None:
        side = max(math.ceil(10 * (extent + MARGIN)) / 10, 2 * CUTOFF + 0.1)
    else:
        side = positive(quantities.LENGTH.parse(model.table.box, "system.box"), unit.nanometer, "system.box")
    if side < (least := max(extent + LEAST_MARGIN, NARROWEST)):
        raise InputError(
            f"system.box = {model.table.box!r} is too narrow: this molecule needs at least {least:.2f} nm."
        )
    if side > WIDEST:
        raise InputError(f"A box of {side:g} nm is over the limit of {WIDEST:g} nm. Give solvated structures instead.")
    return side


def _solvent_topology(waters: int, charge: int, box: Array) -> app.Topology:
    """The waters, and then the ions that cancel a solute's charge."""
    topology, elements = app.Topology(), app.element
    chain = topology.addChain("W")
    for _ in range(waters):
        residue = topology.addResidue("HOH", chain)
        oxygen = topology.addAtom("O", elements.oxygen, residue)
        for name in ("H1", "H2"):
            topology.addBond(oxygen, topology.addAtom(name, elements.hydrogen, residue))
    ion = elements.chlorine if charge > 0 else elements.sodium
    for _ in range(abs(charge)):
        topology.addAtom(ion.symbol, ion, topology.addResidue(ion.symbol.upper(), chain))
    topology.setPeriodicBoxVectors(box.tolist())
    return topology


def _add_solvent(system: openmm.System, charges: openmm.NonbondedForce, topology: app.Topology, box: Array) -> None:
    solvent, first = app.ForceField(PARAMETERS).createSystem(topology, rigidWater=True), system.getNumParticles()
    theirs = charged_force(solvent)
    assert theirs
    for index, mass in enumerate(masses_of(solvent)):
        system.addParticle(mass)
        charges.addParticle(*theirs.getParticleParameters(index))
    for i, j, length in constraints_of(solvent):
        system.addConstraint(first + i, first + j, length)
    for i, j, *parameters in map(theirs.getExceptionParameters, range(theirs.getNumExceptions())):
        charges.addException(first + i, first + j, *parameters)
    charges.setNonbondedMethod(charges.PME)
    charges.setCutoffDistance(min(CUTOFF, math.floor(49.9 * box[0, 0]) / 100))
    charges.setUseDispersionCorrection(True)
    system.setDefaultPeriodicBoxVectors(*box.tolist())


def in_water(model: Model, temperature: float) -> Model:
    """The same for every call. Its waters fill the box evenly, and each stage of a run lets them settle."""
    charges = charged_force(model.system)
    if charges is None or any(isinstance(force, openmm.CustomNonbondedForce) for force in model.system.getForces()):
        raise InputError(
            "A box of tip3p is built only if one NonbondedForce without a cutoff holds the charges and the "
            "Lennard-Jones terms, as with Amber and OpenFF. For CHARMM or OPLS, give structures in their own water."
        )
    if not LIQUID[0] <= temperature <= LIQUID[1]:
        raise InputError(f"A box of tip3p is built from {LIQUID[0]:g} to {LIQUID[1]:g} K, not at {temperature:g} K.")
    side, count = _side(model), model.system.getNumParticles()
    box, start = side * np.eye(3), model.positions[0] - model.positions[0].mean(0) + side / 2
    radii = radii_of([atom.element.atomic_number if atom.element else 0 for atom in model.topology.atoms()])
    free_volume = side**3 * (gaps(trial_points(box), start, radii, box) > SKIN).mean()
    charge = round(sum(plain(charges.getParticleParameters(index))[0] for index in range(count)))
    places = cavities(round(DENSITY(temperature - 300) * free_volume), start, radii, box)
    ions, oxygens = places[: abs(charge)], places[abs(charge) :]  # the first places lie far from the solute
    turns = Rotation.from_quat(np.random.default_rng(0).random((len(oxygens), 4)) - 0.5).as_matrix()
    solvent = np.concatenate([(oxygens[:, None] + _WATER @ turns).reshape(-1, 3), ions])

    added = _solvent_topology(len(oxygens), charge, box)
    _add_solvent(model.system, charges, added, box)
    modeller = app.Modeller(model.topology, start * unit.nanometer)
    modeller.add(added, solvent * unit.nanometer)
    modeller.topology.setPeriodicBoxVectors(box.tolist())
    radii = np.append(radii, radii_of([atom.element.atomic_number for atom in added.atoms()]))
    molecules = [[count + atom.index for atom in residue.atoms()] for residue in added.residues()]
    positions = [
        making_room(np.concatenate([superposed(x, start), solvent]), radii, molecules, box) for x in model.positions
    ]
    table = model.table.model_copy(update={"box": f"{side:g} nm", "nonbonded": None})
    return replace(model, topology=modeller.topology, positions=positions, table=table, former_system=None)
