"""Numbers as the reader sees them."""

import math

_TIMES = {"years": 3.15576e16, "days": 8.64e13, "h": 3.6e12, "min": 6e10, "s": 1e9, "ms": 1e6, "µs": 1e3, "ns": 1.0}


def time_text(nanoseconds: float, digits: int = 3) -> str:
    """In the largest unit that fits. Those above a second begin at two."""
    for name, size in _TIMES.items():
        if (count := float(f"{nanoseconds / size:.{digits}g}")) >= (2 if size > _TIMES["s"] else 1):
            return f"{count:.6g} {name}"
    return f"{float(f'{nanoseconds * 1e3:.{digits}g}'):.3g} ps"


def measured(value: float, error: float, digits: int = 2) -> str:
    """A value and its standard error, both to so many digits of the error."""
    places = max(0, digits - 1 - math.floor(math.log10(error))) if error > 0 else 3
    return f"{value:z.{places}f} ± {error:.{places}f}"
