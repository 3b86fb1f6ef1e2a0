"""Numbers with units, as people type them."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from openmm import unit

from openmm_bridge.errors import InputError

_NUMBER_AND_UNIT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[\s*]*(.*)")


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity. `spellings` maps lower-case names, separated by spaces, to their size in `base`."""

    base: unit.Unit
    example: str
    spellings: dict[str, float]

    def parse(self, value: Any, name: str) -> unit.Quantity:
        """Read text such as "300 K", whatever its case and spacing. `name` says where it stands in the job."""
        text = unicodedata.normalize("NFKC", str(value)).replace("−", "-").strip().lower()
        match = _NUMBER_AND_UNIT.fullmatch(text)
        if not match or not math.isfinite(float(match[1])):
            raise InputError(f'{name} = {value!r} must be a number and its unit, such as "{self.example}".')
        if not match[2]:
            raise InputError(f'{name} = {value!r} needs a unit: write it like "{self.example}".')
        written = "".join(match[2].split())
        if self.base == unit.kelvin and written in ("°c", "c", "degc", "celsius"):
            return unit.Quantity(round(float(match[1]) + 273.15, 9), self.base)
        for names, size in self.spellings.items():
            if any(written in (known, f"{known}s" if len(known) > 2 else known) for known in names.split()):
                return unit.Quantity(float(match[1]) * size, self.base)
        known = ", ".join(names.split()[0] for names in self.spellings)
        raise InputError(f'{name} = {value!r} has a unit that does not fit: use {known}, as in "{self.example}".')


def _per(names: str) -> str:
    forms = ("/{}", "1/{}", "{}^-1", "{}-1", "{}**-1", "per{}")
    return " ".join(form.format(name) for name in names.split() for form in forms)


TIME = Dimension(unit.picosecond, "2 ps", {"fs femtosecond": 1e-3, "ps picosecond": 1, "ns nanosecond": 1e3})
DURATION = Dimension(
    TIME.base, "40 ps", TIME.spellings | {"us μs microsecond": 1e6, "ms millisecond": 1e9, "s second": 1e12}
)
STEP = Dimension(TIME.base, "2 fs", TIME.spellings)
RATE = Dimension(unit.picosecond**-1, "1 /ps", {_per(names): 1 / size for names, size in TIME.spellings.items()})
TEMPERATURE = Dimension(unit.kelvin, "300 K", {"kelvin k °k": 1})
ANGLE = Dimension(unit.radian, "60 deg", {"deg degree °": math.pi / 180, "rad radian": 1})
LENGTH = Dimension(unit.nanometer, "0.9 nm", {"nm nanometer nanometre": 1, "angstrom ångström å a ang": 0.1})
MASS = Dimension(unit.dalton, "3 amu", {"amu da dalton u g/mol": 1})
CONCENTRATION = Dimension(unit.molar, "0.15 M", {"molar m mol/l": 1, "millimolar mm mmol/l": 1e-3})
