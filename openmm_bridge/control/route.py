"""The way to the end structure in the user's variables, for each channel."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from openmm_bridge.arrays import Array
from openmm_bridge.control.gates import Gates
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.transition import Transition

GATE_DEPTH = 0.35  # in natural units along the route: the stretch around a gate on which straying is charged


def _cut(survey: Bias, axis: int, passed: float | None) -> float:
    """The top of the way round that is not taken. The way taken is by the value `passed`, or else the lower one."""
    axes, heights = survey.axes, survey.heights[0, axis]
    if passed is None:
        avoided = max(survey.arcs(axis), key=lambda arc: (heights[arc].max(), len(arc)))
    else:
        passed_bin = int((passed - axes.lows[axis]) // axes.widths[axis]) % len(heights)
        avoided = min(survey.arcs(axis), key=lambda arc: (passed_bin in arc, -len(arc)))
    return float(axes.centres(axis)[avoided[gaussian_filter1d(heights, 1.5, mode="wrap")[avoided].argmax()]])


@dataclass(frozen=True)
class Route:
    """`targets` and `cuts` are shaped (channel, variable). A periodic variable never passes its cut."""

    transition: Transition
    targets: Array
    cuts: Array
    gates: Gates | None

    def remaining(self, values: Array, channels: Array | int = 0) -> Array:
        """How far each variable still has to go, with its sign."""
        targets, cuts, periodic = self.targets[channels], self.cuts[channels], self.transition.space.periods > 0
        values, periods = values[..., : len(periodic)], np.where(periodic, self.transition.space.periods, 1)
        return np.where(periodic, (targets - cuts) % periods - (values - cuts) % periods, targets - values)

    def _from_gate(self, gates: Gates, values: Array, channels: Array) -> tuple[Array, Array]:
        """How far ahead each path's gate lies in natural units, and how far to the side in its widths."""
        transition, lengths = self.transition, self.transition.lengths
        whole = self.remaining(transition.space.values(transition.structures[0]), channels) / lengths
        whole *= np.isin(np.arange(len(lengths)), transition.limited)
        forward = whole / np.linalg.norm(whole, axis=-1, keepdims=True)
        to_gate = (self.remaining(values, channels) - self.remaining(gates.centres[channels], channels)) / lengths
        ahead = (to_gate * forward).sum(-1, keepdims=True)
        return ahead, (to_gate - ahead * forward) * lengths / gates.widths[channels]

    def toward_gate(self, values: Array, channels: Array) -> Array:
        """Minus the sideways gradient of a charge for missing a gate. Beyond two widths, it is one a natural unit."""
        lengths = self.transition.lengths
        if self.gates is None:
            return 0 * values[..., : len(lengths)]
        ahead, aside = self._from_gate(self.gates, values, channels)
        return np.exp(-0.5 * np.square(ahead / GATE_DEPTH)) * np.clip(aside / 2, -1, 1) / lengths

    def misses(self, values: Array, channels: Array) -> Array:
        """How far to the side of its gate each path passed, in widths, from values shaped (step, path, variable)."""
        if self.gates is None:
            return np.zeros((len(channels), 1))
        ahead, aside = self._from_gate(self.gates, values, channels)
        return aside[(ahead[..., 0] < 0).argmax(0), np.arange(len(channels))]

    @classmethod
    def over(cls, survey: Bias, gates: Gates | None = None) -> "Route":
        """Through each gate or, with none, over the lower barrier of each variable that was surveyed."""
        axes, transition = survey.axes, survey.transition
        end = transition.space.values(transition.structures[1]).astype(float)
        targets, limited = end[None], np.isin(np.arange(len(end)), transition.limited)
        if gates is not None:
            targets = np.where(limited, end, gates.centres)  # a variable that the end state leaves free stays there
        cuts = targets + transition.space.periods / 2
        for axis, column in enumerate(axes.columns):
            if axes.periodic[axis] and np.ptp(survey.heights[0, axis]) > 0:
                if gates is None:
                    cuts[0, column] = _cut(survey, axis, None)
                elif limited[column]:
                    cuts[:, column] = [_cut(survey, axis, end[column] - way / 2) for way in gates.travels[:, column]]
        return cls(transition, targets, cuts, gates)
