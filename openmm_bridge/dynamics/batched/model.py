"""The tables that describe a System to the kernels. All molecules share their types, and so their compiled code."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from openmm_bridge.arrays import Array


class UnsupportedError(Exception):
    """The batched engine does not cover this System. The message says why."""


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    """The integers are unsigned, which spares each use as an index a test for a negative one."""
    return np.dtype([(name, np.uint32) for name in integers.split()] + [(name, np.float32) for name in floats.split()])


def table(row: np.dtype[Any], *columns: Any) -> Array:
    """A table from a column, or a single value, for each field."""
    rows = np.zeros(np.broadcast(*columns).shape, row)
    for name, column in zip(row.names or (), columns, strict=True):
        rows[name] = column
    return rows


# An edge is the vector from one atom to another, with the harmonic bond on it, if any.
EDGE = record("tail head", "stiffness length")
# A corner is two edges that share an atom, with the harmonic term in the angle between their vectors, if any.
CORNER = record("a b", "stiffness angle")
# A dihedral is the angle from one corner's normal to another's, about their common edge. Each corner has two hinges,
# one for each of its edges. The dihedral's harmonics run from `start` to `stop`, with periodicities 1, 2, ...
DIHEDRAL = record("axis first second first_hinge second_hinge start stop")
HARMONIC = record("", "cos sin cos_slope sin_slope")
# A CMAP term. A sign of −1 marks a dihedral that is half a turn from the angle that OpenMM means.
MAP = record("phi psi size start", "phi_sign psi_sign")
# The energy is coulomb/r + repulsion/(12 r¹²) − dispersion/(6 r⁶).
PAIR = record("other", "coulomb repulsion dispersion")
# An atom in generalized Born solvent, in the notation of solvent.py.
SPHERE = record("", "charge inner scaled radius alpha beta gamma surface scaled_square scaled_cube")
# Two such atoms, i > j. Beyond √far_square, each one's scaled sphere is clear of the other and within FAR_RATIO of the
# distance. The rest describes the neck as i sees it, and as j does.
SPHERE_PAIR = record("", "far_square reach height peak other_height other_peak")
FAR_RATIO = 0.6
# Constraints come in triples. `first` to `third` are the signed inverse masses shared with each member of the triple.
# An `idle` constraint only fills a triple: it is 1 there, and all else is 0. All are `coupled` if triples share atoms.
CONSTRAINT = record("tail head coupled", "square tail_weight head_weight first second third idle")
# A virtual site, at a weighted mean of three atoms.
SITE = record("site first second third", "first_weight second_weight third_weight")
# A distance, an angle or a torsion: the first two, three or four of its atoms count. A column is a weighted sum of
# these. A torsion is counted from 180° if `origin` is −1, and from 0 if it is 1. A distance r with a `reach` counts
# as a contact, 1 / (1 + (r / reach)¹²).
INTERNAL = record("column size first second third fourth", "weight origin reach")
# One custom force. Its instructions run from `start` to `stop`, and leave its results in the registers `energy` and
# `slope`. Each of its `terms` has so many `constants`.
GROUP = record("start stop first_term terms first_constant constants energy slope box_vectors")
INSTRUCTION = record("operation target first second third")
CHUNK = 8  # terms in a register
# In a periodic box, charges are multiplied by the root of Coulomb's constant.
PARTICLE = record("atom kind", "charge")
WATER = record("oxygen centre first second kind")  # the centre of negative charge is the oxygen or a virtual site
STERIC = record("", "repulsion dispersion")  # as in a PAIR
CHARGES = record("first second", "charges")
COLUMN = record("x y depth start")  # of waves
SMOOTH_DEGREE = 6  # in r², of the smooth part of 1/r


class Operation(IntEnum):
    """What an INSTRUCTION does."""

    LOAD, ADD, MULTIPLY, INVERT, ROOT, EXP, LOG, COS, SIN, ATAN2, ERFC, FLOOR, STEP, SELECT = range(14)


class Solvent(NamedTuple):
    """Generalized Born solvent. In vacuum there are no spheres."""

    spheres: Array = np.zeros(0, SPHERE)
    pairs: Array = np.zeros(0, SPHERE_PAIR)
    solute: np.float32 = np.float32(0)  # Coulomb's constant over each dielectric constant
    solvent: np.float32 = np.float32(0)
    kappa: np.float32 = np.float32(0)
    has_necks: bool = False
    fills_buried: bool = False  # whether an atom inside another counts the shell between them, as GBSAOBCForce does
    rescales: bool = True  # whether a tanh rescales the integrals, as in every model but HCT


class Bonded(NamedTuple):
    edges: Array
    corners: Array
    dihedrals: Array
    harmonics: Array
    maps: Array
    patches: Array  # (patch, 16): bicubic coefficients, highest powers first
    offset: np.float32  # the energy that depends on no position


class Nonbonded(NamedTuple):
    starts: Array  # (atom + 1,): where each atom's pairs begin
    pairs: Array


class Custom(NamedTuple):
    groups: Array = np.zeros(0, GROUP)
    instructions: Array = np.zeros(0, INSTRUCTION)
    internals: Array = np.zeros(0, INTERNAL)  # of every term
    constants: Array = np.zeros(0, np.float32)
    box: Array = np.zeros((0, 3), np.float32)


class Waves(NamedTuple):
    sides: Array  # of the box
    atoms: Array = np.zeros(0, np.uint32)  # that have a charge, filled up to threes
    charges: Array = np.zeros(0, np.float32)
    columns: Array = np.zeros(0, COLUMN)
    weights: Array = np.zeros(0, np.float32)
    factors: int = 0  # along an axis


class Periodic(NamedTuple):
    particles: Array  # the atoms of `waters` come last
    excluded: Array  # (particle, particle), for all the others
    waters: Array
    water_charges: tuple[np.float32, ...]  # the products for two centres, for one and a hydrogen, and for two hydrogens
    kinds: Array  # (kind, kind) of STERIC
    cutoff_square: np.float32  # of Lennard-Jones
    switch_start: np.float32
    switch_rate: np.float32  # the inverse of the switch's width, or 0 without one
    coulomb_square: np.float32  # of Coulomb's cutoff
    smooth: tuple[np.float32, ...]  # the coefficients of the smooth part of 1/r
    smooth_field: tuple[np.float32, ...]  # and of −(d/dr)/r of it
    unwanted: Array  # the excluded pairs that the waves hold
    waves: Waves
    sides: tuple[np.float32, ...]
    inverse_sides: tuple[np.float32, ...]
    offset: np.float32


class ForceTables(NamedTuple):
    inverse_masses: Array
    bonded: Bonded
    nonbonded: Nonbonded
    solvent: Solvent
    constraints: Array
    custom: Custom
    sites: Array
    periodic: Periodic | None  # kernels are compiled once with a box, and once without
