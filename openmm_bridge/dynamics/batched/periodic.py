"""Coulomb and Lennard-Jones terms in a rectangular box.

Replicas cannot share a list of neighbours, so every pair is visited, at its nearest image. Within Coulomb's cutoff,
a pair has the energy q₁q₂ (1/r − smooth(r²)). The smooth part is the reaction field's, or what waves.py adds back.
"""

from typing import Any

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    Rows,
    Vector,
    Vectors,
    dot,
    fused,
    join,
    lanes,
    maximum,
    rsqrt,
    series,
    vector,
    where,
)
from openmm_bridge.dynamics.batched.maths import nearest_whole
from openmm_bridge.dynamics.batched.model import Periodic
from openmm_bridge.dynamics.batched.waves import add_waves


@inlined
def _coulomb(box: Periodic, charges: float, square: Lanes, inverse: Lanes) -> tuple[Lanes, Lanes]:
    """−(dE/dr)/r, and E."""
    within = where(square < box.coulomb_square, charges, 0.0)
    strength = inverse * inverse * inverse - series(box.smooth_field, square)
    return within * strength, within * (inverse - series(box.smooth, square))


@inlined
def _lennard_jones(box: Periodic, pair: Any, square: Lanes, inverse: Lanes, switched: bool) -> tuple[Lanes, Lanes]:
    """−(dE/dr)/r, and E."""
    inverse_square = where(square < box.cutoff_square, inverse * inverse, 0.0)
    sixth = inverse_square * inverse_square * inverse_square
    strength = (pair.repulsion * sixth - pair.dispersion) * sixth * inverse_square
    energy = (pair.repulsion * sixth * 0.5 - pair.dispersion) * sixth * (1 / 6)
    if switched:
        t = maximum(0.0, (square * inverse - box.switch_start) * box.switch_rate)
        switch, fall = 1.0 - t * t * t * (10.0 - t * (15.0 - 6.0 * t)), 30.0 * t * t * (1.0 - t) * (1.0 - t)
        return strength * switch + energy * fall * box.switch_rate * inverse, energy * switch
    return strength, energy


@inlined
def _lattice_vector(box: Periodic, d: Vector) -> Vector:
    """The one that is nearest to d."""
    return nearest_whole(d * join(*box.inverse_sides)) * join(*box.sides)


@routine
def _add_other_pairs(box: Periodic, x: Vectors, force: Vectors) -> Lanes:
    """Those with an atom that is not one of the `waters`."""
    energy, others = lanes(0.0), len(box.excluded)
    for i in range(others):
        own = box.particles[i]
        here, total, subtotal = x[own.atom], vector(0.0), lanes(0.0)
        for j in range(i + 1, len(box.particles)):
            if j < others and box.excluded[i, j]:
                continue
            other = box.particles[j]
            d = here - x[other.atom]
            d -= _lattice_vector(box, d)
            square = dot(d, d)
            inverse, pair = rsqrt(square), box.kinds[own.kind, other.kind]
            strength, term = _coulomb(box, own.charge * other.charge, square, inverse)
            if pair.repulsion != 0 or pair.dispersion != 0:
                steric, steric_term = _lennard_jones(box, pair, square, inverse, box.switch_rate > 0)
                strength, term = strength + steric, term + steric_term
            total, force[other.atom] = fused(d, strength, total), fused(d, -strength, force[other.atom])
            subtotal += term
        force[own.atom] += total
        energy += subtotal
    return energy


@inlined
def _site_pair(box: Periodic, charges: float, d: Vector, own: Vector, other: Vector) -> tuple[Vector, Vector, Lanes]:
    """The two forces with this pair's added, and its energy. d leads to the other."""
    square = dot(d, d)
    strength, energy = _coulomb(box, charges, square, rsqrt(square))
    return fused(d, -strength, own), fused(d, strength, other), energy


@inlined
def _hydrogens_on_site(
    box: Periodic, charges: float, hydrogens: Any, pushes: Any, there: Vector, pushed: Vector
) -> tuple[Any, Vector, Lanes]:
    """The forces on a water's two hydrogens and on one other charge with these added, and their energy."""
    first, pushed, a = _site_pair(box, charges, there - hydrogens[0], pushes[0], pushed)
    second, pushed, b = _site_pair(box, charges, there - hydrogens[1], pushes[1], pushed)
    return (first, second), pushed, a + b


@inlined
def _water_pairs(box: Periodic, x: Vectors, force: Vectors, with_energy: bool, switched: bool, apart: bool) -> Lanes:
    """Two waters meet at the nearest image of their oxygens. Their centres of charge may lie `apart` from those.

    Positions are counted from the first water's centre.
    """
    energy, (of_centres, mixed, of_hydrogens) = lanes(0.0), box.water_charges
    for i, own in enumerate(box.waters):
        oxygen, centre, sterics = x[own.oxygen], x[own.centre], box.kinds[own.kind, own.kind]
        hydrogens, pushes = (x[own.first] - centre, x[own.second] - centre), (vector(0.0), vector(0.0))
        on_oxygen, on_centre, subtotal = vector(0.0), vector(0.0), lanes(0.0)
        for j in range(i):
            other = box.waters[j]
            d = x[other.oxygen] - (oxygen if apart else centre)
            shift = _lattice_vector(box, d)
            d, origin = d - shift, centre + shift
            square = dot(d, d)
            inverse = rsqrt(square)
            strength, term = _lennard_jones(box, sterics, square, inverse, switched)
            if apart:
                on_oxygen = fused(d, -strength, on_oxygen)
                force[other.oxygen] = fused(d, strength, force[other.oxygen])
                d, strength = x[other.centre] - origin, lanes(0.0)
                square = dot(d, d)
                inverse = rsqrt(square)
            electric, a = _coulomb(box, of_centres, square, inverse)
            strength += electric
            on_centre, pushed = fused(d, -strength, on_centre), fused(d, strength, force[other.centre])
            pushes, force[other.centre], b = _hydrogens_on_site(box, mixed, hydrogens, pushes, d, pushed)
            term += a + b
            for k in (other.first, other.second):
                d = x[k] - origin
                on_centre, pushed, a = _site_pair(box, mixed, d, on_centre, force[k])
                pushes, force[k], b = _hydrogens_on_site(box, of_hydrogens, hydrogens, pushes, d, pushed)
                term += a + b
            if with_energy:
                subtotal += term
        force[own.oxygen] += on_oxygen
        force[own.centre] += on_centre
        force[own.first] += pushes[0]
        force[own.second] += pushes[1]
        energy += subtotal
    return energy


@routine
def _add_water_pairs(box: Periodic, x: Vectors, force: Vectors, with_energy: bool) -> Lanes:
    """Compiled for each usual case, so that none pays for what it does not need."""
    apart = len(box.waters) > 0 and box.waters[0].centre != box.waters[0].oxygen
    if with_energy:
        return _water_pairs(box, x, force, True, box.switch_rate > 0, apart)
    if box.switch_rate > 0:
        return _water_pairs(box, x, force, False, True, apart)
    if apart:
        return _water_pairs(box, x, force, False, False, True)
    return _water_pairs(box, x, force, False, False, False)


@routine
def _remove_excluded(box: Periodic, x: Vectors, force: Vectors) -> Lanes:
    """Take out what the waves hold of the pairs that do not interact. Each energy is counted from r = 0."""
    energy = lanes(0.0)
    for pair in box.unwanted:
        d = x[pair.first] - x[pair.second]
        square = dot(d, d)
        inverse, within = rsqrt(square + 1e-12), square < box.coulomb_square
        field = where(within, series(box.smooth_field, square), inverse * inverse * inverse)
        force[pair.first] -= d * (field * pair.charges)
        force[pair.second] += d * (field * pair.charges)
        energy -= (where(within, series(box.smooth, square), inverse) - box.smooth[0]) * pair.charges
    return energy


@inlined
def add_periodic(box: Periodic | None, x: Vectors, force: Vectors, work: Rows, with_energy: bool) -> Lanes:
    """Add the box's forces to `force`. Without a box, none of this file is compiled."""
    if box is None:
        return lanes(0.0)
    energy = _add_other_pairs(box, x, force) + _add_water_pairs(box, x, force, with_energy)
    return energy + _remove_excluded(box, x, force) + add_waves(box.waves, x, force, work) + box.offset
