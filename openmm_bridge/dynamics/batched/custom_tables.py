"""Reading OpenMM's custom bonds, angles, torsions and pairs into tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import openmm
import sympy

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.expressions import Parser, Step
from openmm_bridge.dynamics.batched.model import CHUNK, Custom, UnsupportedError
from openmm_bridge.dynamics.batched.programs import COORDINATE, Program
from openmm_bridge.dynamics.systems import plain

# Each bonded force's word for a term, and the name of its coordinate.
_KINDS = {
    openmm.CustomBondForce: ("Bond", "r"),
    openmm.CustomAngleForce: ("Angle", "theta"),
    openmm.CustomTorsionForce: ("Torsion", "theta"),
}
_POWERS = {-1: 1.0, -12: 12.0, -6: -6.0}  # of r, with the factors that give a PAIR's coefficients
_SHORT = 40  # operations. A longer expression is not expanded


def _lookup(function: openmm.TabulatedFunction) -> Callable[..., Array]:
    def look_up(*indices: Array) -> Array:
        if not type(function).__name__.startswith("Discrete"):
            raise UnsupportedError(f"the batched engine does not cover {type(function).__name__}")
        found = function.getFunctionParameters()
        *sizes, values = found if len(indices) > 1 else (len(found), found)
        places = [np.rint(index).astype(int) for index in indices]
        return np.asarray(values)[np.ravel_multi_index(places, sizes, mode="clip", order="F")]

    return look_up


@dataclass(frozen=True)
class Terms:
    """An energy in one `coordinate` of each row of `atoms`. Its other symbols are `known`, for all or for each."""

    atoms: Array
    energy: Any
    coordinate: sympy.Symbol
    known: Mapping[Any, Array]
    tables: Mapping[str, Callable[..., Array]]
    periodic: bool

    def as_pairs(self) -> Array | None:
        """The coefficients of a PAIR, shaped (3, term), if this is Coulomb's and Lennard-Jones's energy."""
        if self.atoms.shape[1] != 2 or sympy.count_ops(self.energy) > _SHORT:
            return None
        if any(power.base.is_Add and power.base.has(self.coordinate) for power in self.energy.atoms(sympy.Pow)):
            return None
        program, found = Program(self.known, self.tables), np.zeros((3, len(self.atoms)))
        for term in sympy.Add.make_args(sympy.expand_mul(self.energy)):
            factor, power = term.as_coeff_exponent(self.coordinate)
            if factor.has(self.coordinate) or power not in _POWERS:
                return None
            found[list(_POWERS).index(power)] += _POWERS[power] * program.value(factor)
        return found


def _terms(force: Any, atoms: Array, coordinate: str, parameters: dict[str, Array]) -> Terms:
    for index in range(force.getNumGlobalParameters()):
        parameters.setdefault(
            force.getGlobalParameterName(index), np.array(force.getGlobalParameterDefaultValue(index))
        )
    functions = range(force.getNumTabulatedFunctions()) if hasattr(force, "getNumTabulatedFunctions") else []
    tables = {force.getTabulatedFunctionName(n): _lookup(force.getTabulatedFunction(n)) for n in functions}
    parser = Parser([coordinate, *parameters], tables)
    energy = parser.parse(force.getEnergyFunction())
    known = {sympy.Symbol(name): column for name, column in parameters.items()}
    known |= {symbol: np.array(number) for symbol, number in parser.numbers.items()}
    return Terms(atoms, energy, sympy.Symbol(coordinate), known, tables, force.usesPeriodicBoundaryConditions())


def _bonded_terms(force: Any) -> Terms | None:
    word, coordinate = _KINDS[type(force)]
    rows = [getattr(force, f"get{word}Parameters")(index) for index in range(getattr(force, f"getNum{word}s")())]
    if not rows:
        return None
    names = map(getattr(force, f"getPer{word}ParameterName"), range(getattr(force, f"getNumPer{word}Parameters")()))
    columns = np.array([row[-1] for row in rows], float).T
    return _terms(force, np.array([row[:-1] for row in rows]), coordinate, dict(zip(names, columns, strict=True)))


def particle_parameters(force: openmm.CustomNonbondedForce) -> Array:
    """Shaped (atom, parameter)."""
    if force.getNumComputedValues():
        raise UnsupportedError("CustomNonbondedForce has computed values")
    return np.array([force.getParticleParameters(index) for index in range(force.getNumParticles())], float)


def exclusions(force: openmm.CustomNonbondedForce) -> set[tuple[int, ...]]:
    return {tuple(sorted(force.getExclusionParticles(index))) for index in range(force.getNumExclusions())}


def pair_terms(force: openmm.CustomNonbondedForce, pairs: Array) -> Terms:
    """The force's expression between these atoms, with no cutoff."""
    columns = particle_parameters(force).T
    parameters = {
        f"{force.getPerParticleParameterName(index)}{side + 1}": column[pairs[:, side]]
        for index, column in enumerate(columns)
        for side in range(2)
    }
    return _terms(force, pairs, "r", parameters)


def _interacting(force: openmm.CustomNonbondedForce) -> Array:
    """Each pair as often as it counts: once for each interaction group that holds it."""
    count = force.getNumParticles()
    allowed = np.triu(np.ones((count, count), bool), 1)
    for i, j in exclusions(force):
        allowed[i, j] = False
    pairs = []
    for index in range(force.getNumInteractionGroups()):
        first, second = (np.isin(np.arange(count), list(side)) for side in force.getInteractionGroupParameters(index))
        pairs.append(np.argwhere(allowed & (np.outer(first, second) | np.outer(second, first))))
    return np.concatenate(pairs) if pairs else np.argwhere(allowed)


def _nonbonded_terms(force: openmm.CustomNonbondedForce) -> Terms:
    """Of a force that is not periodic, with its cutoff and switch."""
    terms = pair_terms(force, _interacting(force))
    if force.getNonbondedMethod() == force.NoCutoff:
        return terms
    r, (cutoff, start) = terms.coordinate, (sympy.Dummy(), sympy.Dummy())
    lengths = plain([force.getCutoffDistance(), force.getSwitchingDistance()])
    energy = terms.energy * (1 - Step(r - cutoff))
    if force.getUseSwitchingFunction():
        t = Step(r - start) * (r - start) / (cutoff - start)
        energy *= 1 - t**3 * (10 - t * (15 - 6 * t))
    known = {**terms.known, cutoff: np.array(lengths[0]), start: np.array(lengths[1])}
    return Terms(terms.atoms, energy, r, known, terms.tables, False)


def terms_of(force: Any) -> Terms | None:
    """Of any custom force but a periodic CustomNonbondedForce. None if it has none."""
    terms = _nonbonded_terms(force) if isinstance(force, openmm.CustomNonbondedForce) else _bonded_terms(force)
    return terms if terms and len(terms.atoms) else None


def compiled(forces: list[Terms], box: Array | None) -> Custom:
    """The tables of these forces."""
    groups, instructions = list[tuple[int, ...]](), list[tuple[int, ...]]()
    internals, constants = [Custom().internals], [Custom().constants]
    for terms in forces:
        program, (count, size) = Program({**terms.known, terms.coordinate: COORDINATE}, terms.tables), terms.atoms.shape
        energy, slope = (
            program.register(program.value(e)) for e in (terms.energy, terms.energy.diff(terms.coordinate))
        )
        spans = len(instructions), len(instructions) + len(program.instructions), sum(map(len, internals)), count
        groups.append((*spans, sum(map(len, constants)), len(program.constants), energy, slope, 3 * terms.periodic))
        instructions += program.instructions
        corners = np.pad(terms.atoms, ((0, 0), (0, 4 - size))).T
        internals.append(model.table(model.INTERNAL, np.arange(count) % CHUNK, size, *corners, 1, 1, 0))
        columns = [np.broadcast_to(column, count) for column in program.constants]
        constants.append(np.array(columns, np.float32).T.ravel())
    return Custom(
        np.array(groups, model.GROUP),
        np.array(instructions, model.INSTRUCTION),
        np.concatenate(internals),
        np.concatenate(constants),
        np.array([] if box is None else box, np.float32).reshape(-1, 3),
    )
