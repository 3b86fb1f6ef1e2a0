"""The reaction coordinate: a logit of the committor, which is negative on the side of the start state."""

from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import table
from openmm_bridge.dynamics.bias import FEATURE, HIDDEN, LogitTables
from openmm_bridge.store import Record
from openmm_bridge.variables.space import Space

GUESS = 8.0  # the guessed logit of the end structure


@dataclass(frozen=True)
class ReactionCoordinate:
    """The function z of `space` that dynamics/bias.py defines. The user's variables come first in `space`."""

    space: Space
    tables: LogitTables
    learned: bool = False

    @classmethod
    def guess(cls, space: Space, structures: Array, columns: list[int]) -> "ReactionCoordinate":
        """The plane halfway between two structures, in the features of the variables `columns`."""
        values = space.values(structures)
        features = table(FEATURE, space.periods > 0, values.mean(0), 1 / space.lengths(structures), 0, 0)
        start, end = _features(features, values)
        way = np.zeros_like(start)
        way[columns] = (end - start)[columns]
        linear = 2 * GUESS * way / np.square(way).sum()
        features["cos"], features["sin"] = linear.T
        offset = np.float32(-(linear * (start + end) / 2).sum())
        return cls(space, LogitTables(features, np.zeros((len(space), 2, HIDDEN), np.float32), offset=offset))

    def features(self, values: Array) -> Array:
        """Map (frame, variable) to cos θ and sin θ, shaped (frame, variable, 2)."""
        return _features(self.tables.features, values)

    def to_record(self) -> Record:
        return {**self.tables._asdict(), "learned": np.array(self.learned)}

    @classmethod
    def from_record(cls, record: Record, space: Space) -> "ReactionCoordinate":
        arrays = record["features"], record["weights"], record["thresholds"], record["output"]
        return cls(space, LogitTables(*arrays, np.float32(record["offset"])), bool(record["learned"]))


def _features(rows: Array, values: Array) -> Array:
    scaled = (values - rows["centre"]) * rows["rate"]
    angles = scaled.copy()
    open_ended = rows["periodic"] == 0
    angles[:, open_ended] = np.arctan(scaled[:, open_ended])
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)
