"""Reading the nonbonded forces of a periodic System into tables."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
import openmm
from numpy.polynomial import Polynomial

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.ewald import Split
from openmm_bridge.dynamics.batched.model import SMOOTH_DEGREE, Periodic, UnsupportedError, Waves
from openmm_bridge.dynamics.systems import COULOMB, constraints_of, plain

WATER_RADIUS = 0.101  # nm from its oxygen, within which a water's charges lie
MOST_WAVES = 20_000
Pairs = set[tuple[int, ...]]


@dataclass(frozen=True)
class _Sterics:
    """Lennard-Jones terms between kinds of atom. `table` holds a PAIR's repulsion and dispersion, (2, kind, kind)."""

    kinds: Array
    table: Array
    cutoff: float
    switch: float | None
    corrected: bool  # for what the cutoff leaves out

    @classmethod
    def of(cls, force: Any, kinds: Array, table: Array, corrected: bool) -> "_Sterics":
        cutoff, switch = plain([force.getCutoffDistance(), force.getSwitchingDistance()])
        return cls(kinds.ravel(), table, cutoff, switch if force.getUseSwitchingFunction() else None, corrected)

    def correction(self, volume: float) -> float:
        """OpenMM's, whose mean over pairs counts each atom with itself."""
        start, count = self.switch or self.cutoff, len(self.kinds)

        def lost(power: int) -> float:
            t = (np.arange(100) + 0.5) / 100
            switched = t**3 * (10 - 15 * t + 6 * t**2) * (start + t * (self.cutoff - start)) ** (2 - power)
            return self.cutoff ** (3 - power) / (power - 3) + (self.cutoff - start) * switched.mean()

        numbers = np.bincount(self.kinds)
        odds = (np.outer(numbers, numbers) + np.diag(numbers)) / (count * (count + 1))
        repulsion, dispersion = (self.table * odds).sum((1, 2))
        return self.corrected * 2 * np.pi * count**2 / volume * (repulsion / 12 * lost(12) - dispersion / 6 * lost(6))


def _built_in_sterics(force: openmm.NonbondedForce, sizes: Array) -> _Sterics:
    rows, kinds = np.unique(sizes * (sizes[:, 1:] != 0), axis=0, return_inverse=True)
    sigma, epsilon = np.add.outer(rows[:, 0], rows[:, 0]) / 2, np.sqrt(np.outer(rows[:, 1], rows[:, 1]))
    table = np.array([48 * epsilon * sigma**12, 24 * epsilon * sigma**6])
    return _Sterics.of(force, kinds, table, force.getUseDispersionCorrection())


def _custom_sterics(force: openmm.CustomNonbondedForce) -> tuple[_Sterics, Pairs]:
    from openmm_bridge.dynamics.batched.custom_tables import exclusions, pair_terms, particle_parameters

    _, examples, kinds = np.unique(particle_parameters(force), axis=0, return_index=True, return_inverse=True)
    found = pair_terms(force, np.array([(i, j) for i in examples for j in examples])).as_pairs()
    if found is None or found[0].any() or force.getNumInteractionGroups():
        raise UnsupportedError("its periodic CustomNonbondedForce is not Lennard-Jones's between all atoms")
    table = found[1:].reshape(2, len(examples), -1)
    return _Sterics.of(force, kinds, table, force.getUseLongRangeCorrection()), exclusions(force)


def _waters(system: openmm.System, charges: Array, sterics: _Sterics, excluded: Pairs) -> Array:
    """The commonest rigid water whose oxygen alone has a size, as rows of (oxygen, centre of charge, two hydrogens)."""
    lengths = {frozenset(row[:2]): row[2] for row in constraints_of(system)}
    sized, found = np.abs(sterics.table).sum((0, 2))[sterics.kinds] > 0, dict[tuple[int, ...], tuple[Any, ...]]()
    for atoms in map(sorted, nx.connected_components(nx.Graph(excluded))):
        oxygens, sites = [a for a in atoms if sized[a]], [a for a in atoms if system.isVirtualSite(a)]
        hydrogens = [atom for atom in atoms if atom not in oxygens + sites]
        if (len(oxygens), len(hydrogens)) != (1, 2) or len(sites) > 1 or not excluded >= set(combinations(atoms, 2)):
            continue
        rigid = all(lengths.get(frozenset((*oxygens, atom)), 1) <= WATER_RADIUS for atom in hydrogens)
        if rigid and charges[hydrogens[0]] == charges[hydrogens[1]] and not (sites and charges[oxygens[0]]):
            row = (*oxygens, *(sites or oxygens), *hydrogens)
            found[row] = sterics.kinds[row[0]], charges[row[1]], charges[row[2]], len(sites)
    commonest = [kind for kind, _ in Counter(found.values()).most_common(1)]
    return np.array([row for row, kind in found.items() if kind in commonest], int).reshape(-1, 4)


def _wave_numbers(largest: float, sides: Array) -> tuple[Array, Array]:
    """The orders of each product of three factors, and the length of its wave vector."""
    along = (np.arange(2 * int(largest * sides.max() / (2 * np.pi)) + 1) + 1) // 2
    orders = np.stack(np.meshgrid(along, along, along, indexing="ij"), axis=-1)
    return orders, np.linalg.norm(2 * np.pi * orders / sides, axis=-1)


def _left_out(split: Split, sides: Array) -> float:
    """The potential of a cloud at its own centre, from the waves up to twice as short as those that are kept."""
    lengths, counts = np.unique(_wave_numbers(2 * split.largest_wave, sides)[1], return_counts=True)
    short = (lengths > split.largest_wave) & (lengths <= 2 * split.largest_wave)
    return float(counts[short] @ split.spectrum(lengths[short]) / sides.prod())


def _waves(split: Split | None, sides: Array, charges: Array) -> Waves:
    if split is None:
        return Waves(sides.astype(np.float32))
    orders, lengths = _wave_numbers(split.largest_wave, sides)
    kept, count = lengths <= split.largest_wave, len(orders)
    if kept.sum() > MOST_WAVES:
        raise UnsupportedError("its box is too long for its width")
    # A standing wave stands for the running ones with either sign along each axis that it varies on.
    weights = 2.0 ** (orders[kept] > 0).sum(1) / sides.prod()
    weights[0], weights[1:] = 0, weights[1:] * split.spectrum(lengths[kept][1:])
    depths = kept.sum(2)[kept.any(2)]
    columns = model.table(model.COLUMN, *np.nonzero(kept.any(2)), depths, depths.cumsum() - depths)
    atoms = np.flatnonzero(charges)
    atoms, charges = (np.pad(each, (0, -len(atoms) % 3)) for each in (atoms, charges[atoms]))
    arrays = atoms.astype(np.uint32), charges.astype(np.float32), columns, weights.astype(np.float32)
    return Waves(sides.astype(np.float32), *arrays, count)


def _smooth_part(force: openmm.NonbondedForce | None, sides: Array) -> tuple[float, Polynomial, Split | None]:
    """Coulomb's cutoff, the polynomial in r² that is taken from 1/r within it, and Ewald's split if there is one."""
    if force is None:
        return 0.0, Polynomial([0.0]), None
    (cutoff,), method = plain([force.getCutoffDistance()]), force.getNonbondedMethod()
    if method == force.CutoffPeriodic:
        dielectric = force.getReactionFieldDielectric()
        series = 3 * dielectric / cutoff, (1 - dielectric) / cutoff**3
        return cutoff, Polynomial(series) / (2 * dielectric + 1), None
    if method == force.LJPME or not force.getIncludeDirectSpace():
        raise UnsupportedError("the batched engine does not cover LJPME, or reciprocal space alone")
    split = Split.to(force.getEwaldErrorTolerance(), cutoff, sides.min() / 2 - WATER_RADIUS)
    return split.radius, split.potential, split


def _read_forces(forces: list[Any]) -> tuple[openmm.NonbondedForce | None, Array, _Sterics, Pairs]:
    """The force with the charges, those times √(Coulomb's constant), the sterics, and the pairs that have neither."""
    built_in = [force for force in forces if isinstance(force, openmm.NonbondedForce)]
    parts, charges = [_custom_sterics(force) for force in forces if force not in built_in], np.zeros(0)
    for force in built_in:
        particles = np.array([plain(force.getParticleParameters(n)) for n in range(force.getNumParticles())])
        pairs = {tuple(sorted(force.getExceptionParameters(n)[:2])) for n in range(force.getNumExceptions())}
        parts.append((_built_in_sterics(force, particles[:, 1:]), pairs))
        charges = particles[:, 0] * np.sqrt(COULOMB)
    sized = [sterics for sterics, _ in parts if sterics.table.any()] or [parts[0][0]]
    if len(built_in) > 1 or len(sized) > 1 or any(pairs != parts[0][1] for _, pairs in parts):
        raise UnsupportedError("its charges, or its Lennard-Jones terms, are spread over several forces")
    return next(iter(built_in), None), np.resize(charges, len(sized[0].kinds)), sized[0], parts[0][1]


def _singles(numbers: Iterable[Any]) -> tuple[np.float32, ...]:
    """Unlike an array, a tuple stays in registers."""
    return tuple(map(np.float32, numbers))


def read_periodic(system: openmm.System, forces: list[Any], box: Array) -> Periodic:
    """The tables of the periodic NonbondedForce and CustomNonbondedForce, without their exceptions' own terms."""
    sides = box.diagonal()
    if (box != np.diag(sides)).any():
        raise UnsupportedError("its box is triclinic, where waves do not factorise along the axes")
    built_in, charges, sterics, excluded = _read_forces(forces)
    reach, smooth, split = _smooth_part(built_in, sides)
    if 2 * max(reach, sterics.cutoff) > sides.min():
        raise UnsupportedError("its cutoff is over half of its box")
    waters = _waters(system, charges, sterics, excluded)
    if not split and 2 * (reach + 2 * WATER_RADIUS) > sides.min():  # the oxygens' image would not always be the nearest
        waters = waters[:0]
    others = np.setdiff1d(np.arange(len(charges)), waters)
    order, pairs = np.append(others, np.unique(waters)), np.array(sorted(excluded), int).reshape(-1, 2)
    among_others = np.zeros((len(others), len(others)), bool)
    among_others[*np.searchsorted(others, pairs[np.isin(pairs[:, 0], others)]).T] = True

    waves = _waves(split, sides, charges)
    offset, products = sterics.correction(sides.prod()), charges[pairs].prod(1) * bool(split)
    if split:  # each cloud with itself and with those that it excludes, and the background of a net charge
        offset -= smooth(0) * (np.square(charges).sum() / 2 + products.sum())
        offset += _left_out(split, sides) * np.square(charges).sum() / 2
        offset -= split.background * charges.sum() ** 2 / (2 * sides.prod())
    centre, hydrogen = charges[waters[0, 1:3]] if len(waters) else (0, 0)
    series = np.pad(smooth.coef, (0, SMOOTH_DEGREE + 1 - len(smooth.coef)))
    return Periodic(
        particles=model.table(model.PARTICLE, order, sterics.kinds[order], charges[order]),
        excluded=among_others,
        waters=model.table(model.WATER, *waters.T, sterics.kinds[waters[:, 0]]),
        water_charges=_singles([centre**2, centre * hydrogen, hydrogen**2]),
        kinds=model.table(model.STERIC, *sterics.table),
        cutoff_square=np.float32(sterics.cutoff**2),
        switch_start=np.float32(sterics.switch or 0),
        switch_rate=np.float32(1 / (sterics.cutoff - sterics.switch) if sterics.switch else 0),
        coulomb_square=np.float32(reach**2),
        smooth=_singles(series),
        smooth_field=_singles(-2 * power * series[power] for power in range(1, len(series))),
        unwanted=model.table(model.CHARGES, *pairs.T, products)[products != 0],
        waves=waves,
        sides=_singles(sides),
        inverse_sides=_singles(1 / sides),
        offset=np.float32(offset),
    )
