"""OpenMM quantities at the edge; inside, plain numbers in nm, ps, kJ/mol, K and radians."""

import math
from typing import Any

import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError


def number(value: Any, expected: unit.Unit, name: str) -> float:
    """Return `value` in the unit `expected`. Only a dimensionless value may come without its unit."""
    if not unit.is_quantity(value):
        if expected != unit.dimensionless:
            raise InputError(f"{name} = {value!r} needs a unit, such as {expected.get_name()}.")
        return float(value)
    if not value.unit.is_compatible(expected):
        raise InputError(f"{name} = {value} has the wrong kind of unit: use one like {expected.get_name()}.")
    return float(value.value_in_unit(expected))


def positive(value: Any, expected: unit.Unit, name: str) -> float:
    result = number(value, expected, name)
    if not 0 < result < math.inf:
        raise InputError(f"{name} = {value} must be above zero and finite.")
    return result


def nanometers(positions: Any) -> Array:
    """Positions as an array. Bare numbers are nanometers, as in OpenMM."""
    return np.array(positions.value_in_unit(unit.nanometer) if unit.is_quantity(positions) else positions, float)
