"""Generalized Born solvent.

Each atom has a `radius`, a smaller `inner` radius, and a `scaled` radius with which it shields the others.

    Iᵢ = Σⱼ (1/4π) ∫ r⁻⁴ over j's scaled sphere outside i's inner one, plus GBn's neck between the two
    1/Bᵢ = 1/inner − tanh(αψ − βψ² + γψ³)/radius,    ψ = inner · Iᵢ;    or 1/inner − Iᵢ in HCT
    E = −½ Σᵢⱼ qᵢqⱼ (solute − solvent · exp(−κf))/f + Σᵢ surface/Bᵢ⁶,    f² = r² + BᵢBⱼ exp(−r²/4BᵢBⱼ)
"""

import math
from typing import Any

import numpy as np

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    Rows,
    Vectors,
    absolute,
    anywhere,
    dot,
    lanes,
    maximum,
    minimum,
    rsqrt,
    vector,
    where,
)
from openmm_bridge.dynamics.batched.maths import exp2, fitted, log
from openmm_bridge.dynamics.batched.model import FAR_RATIO, Solvent

_LOG2E = math.log2(math.e)
# A whole sphere of radius s = t·r gives I = s³/(r² − s²)² times this function of t², which is close to 1/3.
_whole_sphere = fitted(
    lambda u: (1 - u) ** 2 * sum(k / (2 * k + 1) * u ** (k - 1) for k in range(1, 60)), 0, FAR_RATIO**2, 4
)


def solvent_rows(solvent: Solvent) -> int:
    """The rows of workspace that `add_solvent` needs."""
    return 8 * len(solvent.spheres) + 2 * len(solvent.pairs)


@inlined
def _far_integral(sphere: Any, square: Lanes, inverse_square: Lanes) -> tuple[Lanes, Lanes]:
    """I and −(dI/dr)/r for a sphere that is clear of the atom. Most pairs are, and this form needs no logarithm."""
    gap = square - sphere.scaled_square
    base = sphere.scaled_cube / (gap * gap)
    integral = base * _whole_sphere(sphere.scaled_square * inverse_square)
    return integral, (integral + base) * inverse_square


@inlined
def _near_integral(inner: float, scaled: float, r: Lanes, inverse: Lanes, fills_buried: bool) -> tuple[Lanes, Lanes]:
    """I and −(dI/dr)/r at any distance."""
    lower = maximum(inner, absolute(r - scaled))
    # GBn2 gives sulfur a negative scaled radius. OpenMM then integrates downwards, to an upper limit below the lower.
    upper = where(r + scaled < inner, lower, r + scaled)
    both = 1.0 / (lower * upper)
    a, b = both * upper, both * lower
    spread, logarithm, ratio = 0.125 * (b * b - a * a), 0.25 * log(lower * b) * inverse, scaled * inverse
    integral = 0.5 * (a - b) + spread * (r - scaled * ratio) + logarithm
    decay = logarithm * inverse - spread * (1.0 + ratio * ratio)
    buried = r < scaled - inner
    if anywhere(buried):
        if fills_buried:
            integral += where(buried, 1 / inner - a, 0.0)
        else:
            decay -= where(buried, a * a, 0.0)
    return integral, decay * inverse


@inlined
def _neck(height: float, peak: float, reach: float, r: Lanes, inverse: Lanes) -> tuple[Lanes, Lanes]:
    """I and −(dI/dr)/r of the solvent-free neck between two atoms."""
    d = r - peak
    square = d * d
    fourth = square * square
    shape = where(r > reach, 0.0, 1.0 / ((3e5 * fourth + 100.0) * square + 1.0))
    integral = height * shape
    return integral, integral * shape * (1.8e6 * fourth + 200.0) * (d * inverse)


@routine
def _integrate(solvent: Solvent, x: Vectors, integrals: Rows, decays: Rows, work: Rows) -> None:
    """Set each atom's I, and each pair's −(dI/dr)/r for both its atoms."""
    spheres, index = solvent.spheres, 0
    squares, inverses = work, work + len(spheres)
    for i in range(len(spheres)):
        here, total, inner, scaled = x[i], lanes(0.0), spheres[i].inner, spheres[i].scaled
        for j in range(i):
            d = here - x[j]
            square = squares[j] = dot(d, d)
            inverses[j] = rsqrt(square)
        for j in range(i):
            pair, square, inverse = solvent.pairs[np.uint32(index)], squares[j], inverses[j]
            r = square * inverse
            if anywhere(square < pair.far_square):
                mine, my_decay = _near_integral(inner, spheres[j].scaled, r, inverse, solvent.fills_buried)
                theirs, their_decay = _near_integral(spheres[j].inner, scaled, r, inverse, solvent.fills_buried)
            else:
                mine, my_decay = _far_integral(spheres[j], square, inverse * inverse)
                theirs, their_decay = _far_integral(spheres[i], square, inverse * inverse)
            if solvent.has_necks:
                neck, decay = _neck(pair.height, pair.peak, pair.reach, r, inverse)
                mine, my_decay = mine + neck, my_decay + decay
                neck, decay = _neck(pair.other_height, pair.other_peak, pair.reach, r, inverse)
                theirs, their_decay = theirs + neck, their_decay + decay
            total += mine
            integrals[j] += theirs
            decays[2 * index], decays[2 * index + 1] = my_decay, their_decay
            index += 1
        integrals[i] = total


@inlined
def _inverse_born_radius(sphere: Any, integral: Lanes, rescales: bool) -> tuple[Lanes, Lanes]:
    """1/B and −d(1/B)/dI."""
    if not rescales:
        return 1 / sphere.inner - integral, lanes(1.0)
    psi = integral * sphere.inner
    argument = ((sphere.gamma * psi - sphere.beta) * psi + sphere.alpha) * psi
    tanh = 1.0 - 2.0 / (1.0 + exp2(minimum(60.0, argument * (2 * _LOG2E))))
    slope = ((3.0 * psi * sphere.gamma - 2.0 * sphere.beta) * psi + sphere.alpha) * (1.0 - tanh * tanh)
    return 1 / sphere.inner - tanh * (1 / sphere.radius), slope * (sphere.inner / sphere.radius)


@inlined
def _screened(solvent: Solvent, charges: float, f: Lanes, inverse: Lanes) -> tuple[Lanes, Lanes]:
    """The polarisation energy of two charges at an effective distance f, and f times its derivative."""
    if solvent.kappa > 0:
        salt = exp2(f * (solvent.kappa * np.float32(-_LOG2E))) * (charges * solvent.solvent)
        energy = (salt - charges * solvent.solute) * inverse
        return energy, -(salt * solvent.kappa + energy)
    energy = (charges * (solvent.solvent - solvent.solute)) * inverse
    return energy, -energy


@routine
def add_solvent(solvent: Solvent, x: Vectors, force: Vectors, work: Rows) -> Lanes:
    """Add the solvent's forces to `force`, and return its energy."""
    spheres, atoms = solvent.spheres, len(solvent.spheres)
    born, exponent, chain, slope = work + 3 * atoms, work + 4 * atoms, work + 5 * atoms, work + 6 * atoms
    squares, overlaps, inverses = work, work + atoms, work + 2 * atoms
    own_energy, decays = work + 7 * atoms, work + 8 * atoms
    _integrate(solvent, x, born, decays, work)

    for i in range(atoms):
        sphere = spheres[i]
        inverse, rate = _inverse_born_radius(sphere, born[i], solvent.rescales)
        radius, cube = 1.0 / inverse, inverse * inverse * inverse
        own, growth = _screened(solvent, sphere.charge * sphere.charge, radius, inverse)
        surface = sphere.surface * cube * cube
        own_energy[i] = 0.5 * own + surface
        born[i], exponent[i], chain[i] = radius, inverse, 0.5 * rate * radius
        slope[i] = growth - 12.0 * surface  # 2B ∂E/∂B

    energy = lanes(0.0)
    for i in range(atoms):
        here, total, my_slope, subtotal = x[i], vector(0.0), lanes(0.0), lanes(0.0)
        my_born, my_exponent, my_charge = born[i], exponent[i] * (-_LOG2E / 4), spheres[i].charge
        for j in range(i):
            d = here - x[j]
            square = squares[j] = dot(d, d)
            overlaps[j] = square * (my_exponent * exponent[j])
        for j in range(i):
            overlaps[j] = exp2(overlaps[j])
        for j in range(i):
            inverses[j] = rsqrt(my_born * born[j] * overlaps[j] + squares[j])
        for j in range(i):
            d, square, product, overlap, inverse = here - x[j], squares[j], my_born * born[j], overlaps[j], inverses[j]
            effective = product * overlap + square
            term, growth = _screened(solvent, my_charge * spheres[j].charge, effective * inverse, inverse)
            subtotal += term
            stiffness = growth * (inverse * inverse)  # (dE/df)/f
            damped = stiffness * overlap
            strength, swelling = stiffness - 0.25 * damped, damped * (0.25 * square + product)
            total -= d * strength
            force[j] += d * strength
            my_slope += swelling
            slope[j] += swelling
        force[i] += total
        slope[i] += my_slope
        energy += subtotal + own_energy[i]  # these largely cancel, so the sum stays small and keeps its digits

    for i in range(atoms):
        here, total = x[i], vector(0.0)
        mine = slope[i] = slope[i] * chain[i]  # ∂E/∂I
        for j in range(i):
            d, strength = here - x[j], mine * decays[0] + slope[j] * decays[1]
            total += d * strength
            force[j] -= d * strength
            decays += 2
        force[i] += total
    return energy
