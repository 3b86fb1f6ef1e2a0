"""A stretch of one variable, in plain numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from openmm_bridge.variables.kinds import Pucker, Torsion, Twist, Variable

Ranges = dict[str, tuple[Any, Any]]  # as a State takes them


@dataclass(frozen=True)
class Span:
    """The values of a variable upward from `low` over `width`."""

    variable: Variable
    low: float
    width: float

    def holds(self, value: float) -> bool:
        offset = value - self.low
        return 0 <= (offset % self.variable.period if self.variable.period else offset) <= self.width

    def to_data(self) -> list[Any]:
        """The span of a torsion, a twist or a pucker as JSON data."""
        variable = self.variable
        return [variable.name, list(variable.atoms), list(getattr(variable, "pattern", ())), self.low, self.width]

    @classmethod
    def from_data(cls, data: list[Any]) -> "Span":
        name, atoms, pattern, low, width = data
        variable = Pucker(name, atoms, pattern) if pattern else (Torsion if len(atoms) == 4 else Twist)(name, atoms)
        return cls(variable, low, width)


def ranges_of(spans: Iterable[Span]) -> Ranges:
    return {s.variable.name: (s.low * s.variable.unit, (s.low + s.width) * s.variable.unit) for s in spans}
