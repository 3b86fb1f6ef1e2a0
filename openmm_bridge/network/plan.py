"""The plan of a network's batches: a mixture that climbs its gaps, and the rule that picks frames to shoot from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.kinetics.shooting import Score
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.network.mixture import Axis, Mixture
from openmm_bridge.network.partition import Partition
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.wells import Gap, Profile
from openmm_bridge.variables.space import Space

HEADROOM = 5.0  # kT above the highest crest that must be crossed, up to which other gaps are climbed too
MOST_TILT = 6.0  # kT
CREST = 1.0  # kT below a gap's top, from where all frames are equally likely to be shot from
DOUBT = 0.05  # of the focus
MINOR = 0.25  # the priority of a motion that is faster than the states


def climbed_gaps(survey: Survey, profile: Profile) -> list[Gap]:
    """The gaps that must be crossed to join a motion's populated wells, and those that are little higher."""
    needed = profile.joining(survey.populated(profile))
    ceiling = max((gap.height for gap in needed), default=-np.inf) + HEADROOM
    return [gap for gap in profile.gaps if gap.height <= ceiling]


def _tilt(survey: Survey, profile: Profile) -> Array:
    """It takes each well's log-population halfway to the highest, and that of a user's state all the way."""
    deficits = np.log(profile.populations.max() / profile.populations)
    tilts = deficits / 2 * survey.populated(profile)
    if survey.system.regions:
        tilts[survey.homes(profile)] = deficits[survey.homes(profile)]
    tilts = tilts.clip(0, MOST_TILT)
    by_bin = tilts[profile.well_at(profile.motion.centres)]
    for gap in profile.gaps:
        by_bin[gap.bins] = np.linspace(tilts[gap.wells[0]], tilts[gap.wells[1]], len(gap.bins))
    return by_bin


def axis_of(survey: Survey, profile: Profile, in_states: bool = False, priority: float = MINOR) -> Axis:
    """The axis that takes walkers across a motion's gaps."""
    flat = np.zeros(BINS, bool)
    for gap in climbed_gaps(survey, profile):
        flat[gap.bins] = True
        for well in (profile.wells[well] for well in gap.wells):
            flat |= [well.core.holds(centre) for centre in profile.motion.centres]
    tilt = _tilt(survey, profile) * in_states
    ceiling = profile.heights[flat].max(initial=0) + 4 * HEADROOM  # other wells being held can raise a barrier
    return Axis(profile.motion, profile.heights - tilt, flat, ceiling, tilt, priority)


@dataclass(frozen=True)
class Plan:
    """The mixture's first axes are the partition's profiles. `gains` scale the chance of a shot from each of `gaps`."""

    partition: Partition
    mixture: Mixture
    moves: Moves
    watched: Space  # every motion that is free to move
    gaps: list[tuple[int, Gap]]  # with the axis of each
    gains: Array
    cycles: int  # of each walker in a batch
    dwell: float  # ps that a path must stay in a well to have settled there

    @cached_property
    def space(self) -> Space:
        """The partition's variables, then those of the mixture."""
        return Space([*self.partition.space.variables, *self.mixture.space.variables], self.partition.system.box)

    def mixed(self, values: Array) -> Array:
        """The mixture's part of values of `space`."""
        return values[:, len(self.partition.space) :]

    @cached_property
    def _focus(self) -> Array:
        """How near to the top of each gap each bin of its axis lies, from 0 to 1, shaped (gap, bin)."""
        focus = np.zeros((len(self.gaps), BINS))
        for row, (index, gap) in zip(focus, self.gaps, strict=True):
            axis = self.mixture.axes[index]
            heights = (axis.heights + axis.tilt)[gap.bins]
            row[gap.bins] = np.minimum(np.exp(heights - heights.max() + CREST), 1)
        return focus

    def focus(self, values: Array) -> Array:
        """The same for each frame, shaped (frame, gap)."""
        bins = self.mixture.bins(self.mixed(values))[:, [axis for axis, _ in self.gaps]]
        return self._focus[np.arange(len(self.gaps)), bins]

    def chances(self, values: Array, labels: Array) -> Array:
        """The chance p of a shot from each frame."""
        return np.minimum(self.focus(values) @ self.gains, 1) * (labels == OUTSIDE)

    def in_doubt(self, values: Array, labels: Array) -> Array:
        """Whether each frame lies so high in a gap that its basin does not tell where it came from."""
        return (self.focus(values) > DOUBT).any(1) & (labels == OUTSIDE)

    def score(self, x: Array) -> Score:
        values = self.space.values(x)
        labels = self.partition.labels(self.partition.cores(values))
        density = self.chances(values, labels) / self.mixture.weights(self.mixed(values))
        return Score(values, labels, np.zeros(len(x)), density)

    def with_heights(self, heights: Array) -> "Plan":
        axes = [replace(axis, heights=own) for axis, own in zip(self.mixture.axes, heights, strict=True)]
        return replace(self, mixture=Mixture(axes, self.partition.system.box))

    def lasting(self, cycles: int) -> "Plan":
        return replace(self, cycles=cycles)
