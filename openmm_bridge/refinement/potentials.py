"""Better potentials, each as a function from frames in nm to energies in kJ/mol and forces in kJ/mol/nm."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.continuum import is_continuum
from openmm_bridge.dynamics.langevin import Engine
from openmm_bridge.dynamics.processes import pool
from openmm_bridge.dynamics.systems import plain
from openmm_bridge.errors import InputError
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.refinement.xtb import single_point

GFN2 = "gfn2"
MOST_ATOMS = 150
BOHR, ANGSTROM = 0.0529177210903, 0.1  # nm
HARTREE, ELECTRONVOLT = 2625.4996394799, 96.48533212331  # kJ/mol
_ONE_AT_A_TIME = threading.Lock()  # a calculator holds its last result, and may write files

Evaluator = Callable[[Array], tuple[float, Array]]


class Potential(ABC):
    """It can be pickled if what it was made from can, and called from several threads."""

    name: str

    @abstractmethod
    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """The energy and the forces of each frame, or NaN where they cannot be found."""


@dataclass(frozen=True)
class Classical(Potential):
    engine: Engine
    name: str = "another force field"

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        return self.engine.energies(x), self.engine.forces(x).astype(float)


@dataclass(frozen=True)
class _Electronic(Potential):
    """A potential of the molecule in vacuum, to which the job's own implicit `solvent` is added."""

    numbers: Array
    charge: int
    solvent: Classical | None
    faults: list[str] = field(default_factory=list, init=False)  # the latest, for the message if all frames fail

    @property
    def unpaired(self) -> int:
        return int(self.numbers.sum() - self.charge) % 2

    @abstractmethod
    def _evaluator(self) -> Evaluator:
        """For one thread's frames."""

    def _in_vacuum(self, x: Array) -> tuple[Array, Array]:
        energies, forces, evaluator = np.full(len(x), np.nan), np.full(x.shape, np.nan), self._evaluator()
        for index, frame in enumerate(x.astype(float)):
            try:
                energies[index], forces[index] = evaluator(frame)
            except MemoryError:
                raise
            except Exception as error:  # calculators raise every type when they fail to converge
                self.faults[:] = [f"{type(error).__name__}: {error}"]
        return energies, forces

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        energies, forces = self._in_vacuum(x)
        if self.solvent is None:
            return energies, forces
        of_solvent = self.solvent.evaluate(x)
        return energies + of_solvent[0], forces + of_solvent[1]


@dataclass(frozen=True)
class Gfn2(_Electronic):
    name: str = "GFN2-xTB"

    def _evaluator(self) -> Evaluator:
        def evaluate(frame: Array) -> tuple[float, Array]:
            call = partial(single_point, self.numbers, self.charge, self.unpaired, frame / BOHR)
            ((energy, gradient),) = pool().map([call])
            return HARTREE * energy, -HARTREE / BOHR * gradient

        return evaluate


@dataclass(frozen=True)
class Ase(_Electronic):
    """`calculator` is one of ASE's, or a function that makes one. Only those that are made run side by side."""

    calculator: Any
    name: str = "an ASE calculator"

    @property
    def _is_shared(self) -> bool:
        return hasattr(self.calculator, "get_forces") and not isinstance(self.calculator, type)

    def _evaluator(self) -> Evaluator:
        from ase import Atoms

        # Calculators look for the charge in one of two places.
        charges = np.full(len(self.numbers), self.charge / len(self.numbers))
        atoms = Atoms(self.numbers, charges=charges, info={"charge": self.charge, "spin": self.unpaired + 1})
        atoms.calc = self.calculator if self._is_shared else self.calculator()

        def evaluate(frame: Array) -> tuple[float, Array]:
            atoms.set_positions(frame / ANGSTROM)
            forces = ELECTRONVOLT / ANGSTROM * atoms.get_forces()
            return ELECTRONVOLT * float(atoms.get_potential_energy()), forces

        return evaluate

    def _in_vacuum(self, x: Array) -> tuple[Array, Array]:
        with _ONE_AT_A_TIME if self._is_shared else threading.Lock():
            return super()._in_vacuum(x)


def _solvent_of(system: MolecularSystem) -> Classical | None:
    alone = copy.deepcopy(system.system)
    for index in reversed(range(alone.getNumForces())):
        if not is_continuum(alone.getForce(index)):
            alone.removeForce(index)
    if not alone.getNumForces():
        return None
    return Classical(make_engine(alone, system.structures[0], system.bath, confirm=False))


def _charge_of(system: openmm.System) -> int:
    forces = (force for force in system.getForces() if isinstance(force, openmm.NonbondedForce))
    return round(sum(plain(f.getParticleParameters(n))[0] for f in forces for n in range(f.getNumParticles())))


def _unknown(better: object) -> InputError:
    return InputError(
        f'There is no potential {better!r} to refine to. Give "{GFN2}", or from Python an ASE calculator or a System.'
    )


def require_gfn2(name: str) -> None:
    if "".join(filter(str.isalnum, name.lower())) not in (GFN2, "gfn2xtb"):
        raise _unknown(name)
    if find_spec("tblite") is None:
        raise InputError('GFN2-xTB needs tblite: install openmm-bridge with its "refine" extra.')


def potential_for(system: MolecularSystem, better: Any) -> Potential:
    """From "gfn2", an ASE calculator or a function that makes one, or an OpenMM System of the same atoms."""
    count = system.system.getNumParticles()
    if system.box is not None or len(system.solute) < count:
        raise InputError("Only a molecule in vacuum or implicit solvent is refined, with no box and no other molecule.")
    if count > MOST_ATOMS:
        raise InputError(f"Refinement is for up to {MOST_ATOMS} atoms, and this molecule has {count}.")
    if not system.engine.masses.all():
        raise InputError("A System with virtual sites or fixed atoms cannot be refined.")
    if isinstance(better, openmm.System):
        return Classical(make_engine(better, system.structures[0], system.bath))
    molecule = np.array(system.molecule.numbers), _charge_of(system.system), _solvent_of(system)
    if isinstance(better, str):
        require_gfn2(better)
        return Gfn2(*molecule)
    if hasattr(better, "get_forces") or callable(better):
        name = getattr(better, "__name__", type(better).__name__)
        return Ase(*molecule, better, f"the ASE calculator {name}" if name.isidentifier() else Ase.name)
    raise _unknown(better)
