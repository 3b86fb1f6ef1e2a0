"""Recognising OpenMM's generalized Born forces, and reading them into tables."""

import math
import re

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import FAR_RATIO, SPHERE, SPHERE_PAIR, Solvent, UnsupportedError, table
from openmm_bridge.dynamics.systems import COULOMB, plain

_SPHERE_INTEGRAL = "0.5*(1/L-1/U+0.25*(r-sr2^2/r)*(1/(U^2)-1/(L^2))+0.5*log(L/U)/r)"
_LIMITS = ";U=r+sr2;L=max(or1,D);D=abs(r-sr2)"
_INTEGRALS = (f"select(step(r+sr2-or1),{_SPHERE_INTEGRAL},0){_LIMITS}", f"step(r+sr2-or1)*{_SPHERE_INTEGRAL}{_LIMITS}")
_WITH_NECK = (
    "Ivdw+neckScale*Ineck;Ineck=step(radius1+radius2+neckCut-r)*getm0(radindex1,radindex2)/(1+100*(r-getd0(radindex1,"
    "radindex2))^2+0.3*1000000*(r-getd0(radindex1,radindex2))^6);Ivdw={};radius1=or1+offset;radius2=or2+offset"
)
_BORN_RADIUS = "1/(1/or-tanh({})/radius);psi=I*or;radius=or+offset"
_HCT_RADIUS = "1/(1/or-I)"
_SERIES = {  # α, β and γ, where they are the same for all atoms
    "0.8*psi+2.909125*psi^3": (0.8, 0.0, 2.909125),
    "psi-0.8*psi^2+4.85*psi^3": (1.0, 0.8, 4.85),
    "1.09511284*psi-1.907992938*psi^2+2.50798245*psi^3": (1.09511284, 1.907992938, 2.50798245),
    "alpha*psi-beta*psi^2+gamma*psi^3": None,
}
_CUSTOM_COULOMB, _CUSTOM_TENSION = 138.935485, 28.3919551
_SELF = "-0.5*138.935485*(1/soluteDielectric-{}/solventDielectric)*charge^2/B"
_PAIR = "-138.935485*(1/soluteDielectric-{}/solventDielectric)*charge1*charge2/f;f=sqrt(r^2+B1*B2*exp(-r^2/(4*B1*B2)))"
_SURFACE = "28.3919551*(radius+0.14)^2*(radius/B)^6;radius=or+offset"
_OBC_OFFSET, _WATER_RADIUS = 0.009, 0.14


def read_solvent(force: openmm.GBSAOBCForce | openmm.CustomGBForce) -> Solvent:
    """Return the tables of a generalized Born force, or raise UnsupportedError."""
    columns = np.array([plain(force.getParticleParameters(index)) for index in range(force.getNumParticles())]).T
    if isinstance(force, openmm.CustomGBForce):
        try:
            return _read_custom(force, columns)
        except KeyError:
            raise UnsupportedError("its CustomGBForce is not OpenMM's HCT, OBC1, OBC2, GBn or GBn2 model") from None
    charge, radius, scale = columns
    inner, tension = radius - _OBC_OFFSET, 4 * math.pi * plain([force.getSurfaceAreaEnergy()])[0]
    spheres = _spheres(charge, inner, scale * inner, radius, (1.0, 0.8, 4.85), tension)
    solute, solvent = COULOMB / force.getSoluteDielectric(), COULOMB / force.getSolventDielectric()
    return Solvent(spheres, _pairs(spheres), np.float32(solute), np.float32(solvent), fills_buried=True)


def _read_custom(force: openmm.CustomGBForce, columns: Array) -> Solvent:
    """Raises KeyError for any expression, parameter or constant that is not as expected."""
    if force.getNumGlobalParameters():  # one could stand for a constant in only some of the expressions
        raise KeyError(force.getGlobalParameterName(0))
    constants: dict[str, float] = {}

    def formula(expression: str) -> str:
        """The expression without spaces and without its definitions of constants, which are noted."""
        kept = []
        for part in filter(None, re.sub(r"\s", "", expression).split(";")):
            if not (found := re.fullmatch(r"(\w+)=([-+]?[\d.]+(?:e[-+]?\d+)?)", part)):
                kept.append(part)
            elif not math.isclose(constants.setdefault(found[1], float(found[2])), float(found[2])):
                raise KeyError(part)
        return ";".join(kept)

    values = [force.getComputedValueParameters(index) for index in range(force.getNumComputedValues())]
    computed = {(name, kind): formula(expression) for name, expression, kind in values}
    listed = [force.getEnergyTermParameters(index) for index in range(force.getNumEnergyTerms())]
    terms = tuple(sorted((formula(expression), kind) for expression, kind in listed))
    atoms = {force.getPerParticleParameterName(index): column for index, column in enumerate(columns)}
    single, pair = force.SingleParticle, force.ParticlePairNoExclusions

    integrals = dict.fromkeys(_INTEGRALS, False) | {_WITH_NECK.format(integral): True for integral in _INTEGRALS}
    has_necks = integrals[computed["I", pair]]
    radii = {_BORN_RADIUS.format(text): numbers for text, numbers in _SERIES.items()} | {_HCT_RADIUS: (0.0, 0.0, 0.0)}
    series, rescales = radii[computed["B", single]], computed["B", single] != _HCT_RADIUS
    salted, tension = {
        tuple(sorted([(_SELF.format(own), single), (_PAIR.format(mutual), pair), *surface])): (own != "1", tension)
        for own, mutual in (("1", "1"), ("exp(-kappa*B)", "exp(-kappa*f)"))
        for surface, tension in (([], 0.0), ([(_SURFACE, single)], _CUSTOM_TENSION))
    }[terms]

    radius, series = atoms["or"] + constants["offset"], series or (atoms["alpha"], atoms["beta"], atoms["gamma"])
    spheres = _spheres(atoms["charge"], atoms["or"], atoms["sr"], radius, series, tension)
    pairs = _pairs(spheres)
    if has_necks:
        i, j = np.tril_indices(len(spheres), -1)
        kind = np.rint(atoms["radindex"]).astype(int)
        heights, peaks = constants["neckScale"] * _tabulated(force, "getm0"), _tabulated(force, "getd0")
        pairs["height"], pairs["other_height"] = heights[kind[i], kind[j]], heights[kind[j], kind[i]]
        pairs["peak"], pairs["other_peak"] = peaks[kind[i], kind[j]], peaks[kind[j], kind[i]]
        pairs["reach"] = radius[i] + radius[j] + constants["neckCut"]
    solute, solvent = (np.float32(_CUSTOM_COULOMB / constants[f"{name}Dielectric"]) for name in ("solute", "solvent"))
    kappa = np.float32(constants["kappa"] if salted else 0)
    return Solvent(spheres, pairs, solute, solvent, kappa, has_necks, rescales=rescales)


def _tabulated(force: openmm.CustomGBForce, name: str) -> Array:
    names = {force.getTabulatedFunctionName(index): index for index in range(force.getNumTabulatedFunctions())}
    function = force.getTabulatedFunction(names[name])
    if not isinstance(function, openmm.Discrete2DFunction):
        raise KeyError(name)
    columns, rows, values = function.getFunctionParameters()
    return np.reshape(values, (rows, columns)).T


def _spheres(charge: Array, inner: Array, scaled: Array, radius: Array, series: tuple, tension: float) -> Array:
    surface = tension * (radius + _WATER_RADIUS) ** 2 * radius**6
    return table(SPHERE, charge, inner, scaled, radius, *series, surface, scaled**2, scaled**3)


def _pairs(spheres: Array) -> Array:
    size = np.abs(spheres["scaled"])
    far = np.maximum(spheres["inner"][:, None] + size, size / FAR_RATIO)
    pairs = np.zeros(len(spheres) * (len(spheres) - 1) // 2, SPHERE_PAIR)
    pairs["far_square"] = np.maximum(far, far.T)[np.tril_indices(len(spheres), -1)] ** 2
    return pairs
