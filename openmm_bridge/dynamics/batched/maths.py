"""Elementary functions of Lanes, good to float32 accuracy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import inlined
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    absolute,
    as_bits,
    copysign,
    floor,
    from_bits,
    from_signed,
    maximum,
    polynomial,
    where,
)


def fitted(function: Callable[[Array], Array], low: float, high: float, degree: int) -> Any:
    """Return a kernel function: the polynomial that equals `function` at the Chebyshev points of a range."""
    return polynomial(Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial).coef)


_ROOT_HALF = math.sqrt(0.5)
_ROOT_HALF_BITS = int(np.float32(_ROOT_HALF).view(np.uint32))
_LN2 = math.log(2)
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits

_log1p_over_x = fitted(lambda x: np.log1p(x) / x, _ROOT_HALF - 1, 2 * _ROOT_HALF - 1, 8)
_exp2 = fitted(np.exp2, -0.5, 0.5, 5)
_asin_over_x = fitted(lambda square: np.arcsin(np.sqrt(square / 2)) / np.sqrt(square), 0, 1, 7)
_sin_over_x = fitted(lambda square: np.sin(np.pi / 2 * np.sqrt(square)) / np.sqrt(square), 0, 1, 4)
_scaled_erfc = fitted(lambda t: erfcx(2 / t - 2), 0.2, 1, 8)
_cos = fitted(lambda square: np.cos(np.pi / 2 * np.sqrt(square)), 0, 1, 4)


@inlined
def log(x: Lanes) -> Lanes:
    """ln x, for finite positive x."""
    exponent = (as_bits(x) - _ROOT_HALF_BITS) & 0xFF800000
    rest = from_bits(as_bits(x) - exponent) - 1.0
    return rest * _log1p_over_x(rest) + from_signed(exponent) * (_LN2 / 2**23)


@inlined
def nearest_whole(x: Lanes) -> Lanes:
    """For x below 2²², or for a Vector of such."""
    return (x + _ROUNDER) - _ROUNDER


@inlined
def exp2(x: Lanes) -> Lanes:
    """2ˣ, for x below 127. It levels off at 2⁻⁶⁰, which keeps its products clear of slow subnormal numbers."""
    x = maximum(-60.0, x)
    rounded = x + _ROUNDER
    return _exp2(x - (rounded - _ROUNDER)) * from_bits((as_bits(rounded) + 127) << 23)


@inlined
def erfc(x: Lanes) -> Lanes:
    tail = exp2(x * x * (-1 / _LN2)) * _scaled_erfc(2.0 / (2.0 + absolute(x)))
    return where(x < 0.0, 2.0 - tail, tail)


@inlined
def arc(cos: Lanes, sin: Lanes) -> Lanes:
    """The angle in [0, π] with this cosine and this non-negative sine."""
    t = absolute(cos) - sin  # √2 sin(π/4 − the acute angle)
    return math.pi / 2 - copysign(math.pi / 4 + t * _asin_over_x(t * t), cos)


@inlined
def half_circle(t: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and sine of tπ/2, for t in [−1, 1]."""
    square = t * t
    return _cos(square), t * _sin_over_x(square)


@inlined
def circle(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and sine of any angle."""
    turns = angle * (0.5 / math.pi)
    cos_half, sin_half = half_circle(2.0 * (turns - floor(turns + 0.5)))
    return cos_half * cos_half - sin_half * sin_half, 2.0 * sin_half * cos_half
