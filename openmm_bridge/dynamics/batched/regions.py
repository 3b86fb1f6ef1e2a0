"""Which region of the variables' space each frame lies in."""

from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import driver, inlined

OUTSIDE = -1  # the label of a frame that lies in no region
# A range of one variable, whose period is 0 if it has none. The rows of a region stand together.
RANGE = np.dtype([("region", np.int64), ("column", np.uint64), ("low", float), ("width", float), ("period", float)])


class Walls(NamedTuple):
    """Regions that walkers must keep `inside` of, or else out of."""

    ranges: Array
    inside: bool


NO_WALLS = Walls(np.zeros(0, RANGE), False)


@inlined
def _gap(values: Array, frame: int, ranges: Array, row: int) -> float:
    """How far a frame lies outside a range. A NaN is inside none."""
    span = ranges[row]
    offset = values[frame, span.column] - (span.low + span.width / 2)
    if span.period > 0:
        offset -= span.period * np.rint(offset / span.period)
    gap = abs(offset) - span.width / 2
    return 0.0 if gap <= 0 else gap


@driver
def distance_outside(values: Array, ranges: Array) -> Array:
    """How far each frame lies outside all ranges together."""
    distances = np.zeros(len(values), np.float32)
    for frame in range(len(values)):
        for row in range(len(ranges)):
            distances[frame] += _gap(values, frame, ranges, row)
    return distances


@driver
def label_frames(values: Array, ranges: Array) -> Array:
    """The first region that holds each frame, or OUTSIDE."""
    labels = np.empty(len(values), np.int16)
    for frame in range(len(values)):
        labels[frame], missed = OUTSIDE, OUTSIDE
        for row in range(len(ranges)):
            region = ranges[row].region
            if region == missed or _gap(values, frame, ranges, row) != 0:
                missed = region
            elif row + 1 == len(ranges) or ranges[row + 1].region != region:
                labels[frame] = region
                break
    return labels
