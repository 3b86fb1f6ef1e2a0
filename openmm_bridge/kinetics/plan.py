"""The plan of the exact ensemble: a bias, and the rule that picks frames to shoot from. Any plan gives exact results.

A frame x with equilibrium weight w(x) is shot from with chance p(x), so shots are drawn from π·s with s = p/w.
"""

from dataclasses import asdict, dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias, Place
from openmm_bridge.equilibrium.flattening import Stretch, Walk, walk
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.kinetics.seeding import known_variables
from openmm_bridge.kinetics.shooting import Score, Shots, shoot
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.store import Record, as_text, from_text, nest, part
from openmm_bridge.transition import Transition
from openmm_bridge.variables.descriptors import descriptor_data, descriptor_from
from openmm_bridge.variables.space import Space

SPREAD_SHARE = 0.15  # of the shots ignore the committor: they correct it, and find what it does not know of
LIMIT_QUANTILE = 0.3  # of the weights on the barrier. Frames of less weight are shot from less often


def _focus(place: Place) -> Array:
    """About the chance that a frame lies on a transition path, widened in case the committor is off.

    An intermediate's well is passed over. Paths stay there for very different times, which would spread their weights.
    """
    return np.cosh(np.clip(place.logit.astype(float) / 2, -200, 200)) ** -1.5 * np.exp(-place.depths)


@dataclass(frozen=True)
class Aim:
    """The chance p of a shot from a frame outside the states."""

    gain: float = 0.0
    limit: float = np.inf  # of a frame's weight: the committor's tails are too rough to hold back the basins' own
    floor: float = 0.0
    quota: int = 0  # if not zero, at most this many shots are drawn, from all levels. They teach, and carry no weight

    def chance(self, place: Place) -> Array:
        focus = _focus(place) * (1 if self.quota else np.minimum(place.weights / self.limit, 1))
        return np.clip(self.gain * focus, self.floor, 1) * (place.labels == OUTSIDE)

    @classmethod
    def at(cls, place: Place, occupancy: Array, share: float, quota: int = 0) -> "Aim":
        """The aim that shoots from `share` of all frames. Each frame of `place` stands for an `occupancy` of them."""
        focus = _focus(place) * (place.labels == OUTSIDE) * (occupancy > 0)
        limit = float(np.quantile(place.weights[focus >= focus.max() / 2], LIMIT_QUANTILE))
        focused = float(occupancy @ cls(1.0, limit, 0.0, quota).chance(place))
        outside = occupancy @ (place.labels == OUTSIDE)
        gain = share * (1 - SPREAD_SHARE) / max(focused, 0.1 * share, 1e-9)
        return cls(float(gain), limit, float(share * SPREAD_SHARE / max(outside, 0.1)), quota)


@dataclass(frozen=True)
class Plan:
    """All that a batch needs besides its walkers."""

    bias: Bias
    moves: Moves
    pace: Pace
    cycles: int  # of each walker in a batch
    aim: Aim
    max_frames: int  # of one side of a shot
    stride: int = 0  # frames between those that are stored
    cap: float = np.inf  # a path of this weight or more is always stored
    symmetric: bool = False  # whether a symmetry of the molecule exchanges the two states
    keep_solvent: bool = True  # in every stored path

    @property
    def transition(self) -> Transition:
        return self.bias.transition

    @property
    def batch_time(self) -> float:
        """The ps of dynamics of each walker in a batch."""
        return self.cycles * self.pace.frames * self.transition.frame_interval

    def score(self, x: Array) -> Score:
        values = self.bias.space.values(x)
        place = self.bias.place(values)
        return Score(values, place.labels, place.logit, self.aim.chance(place) / place.weights)

    def to_record(self) -> Record:
        added = self.bias.space.variables[len(known_variables(self.transition)) :]
        plain = "cycles", "max_frames", "stride", "cap", "symmetric", "keep_solvent"
        about = {name: getattr(self, name) for name in plain}
        about |= {"pace": asdict(self.pace), "aim": asdict(self.aim), "added": list(map(descriptor_data, added))}
        return {"about": as_text(about), **nest("bias", self.bias.to_record())}

    @classmethod
    def from_record(cls, record: Record, transition: Transition) -> "Plan":
        about = from_text(record["about"])
        added = [descriptor_from(*data) for data in about.pop("added")]
        space = Space([*known_variables(transition), *added], transition.box)
        bias = Bias.from_record(part("bias", record), transition, space)
        return cls(bias, Moves(transition), pace=Pace(**about.pop("pace")), aim=Aim(**about.pop("aim")), **about)


@dataclass(frozen=True)
class Exploration:
    """A walk, and the shots from it."""

    walk: Walk
    shots: Shots
    sources: Array  # the walker that each shot came from


def explore(plan: Plan, replicas: Replicas, rng: np.random.Generator) -> Exploration:
    """Walk for the plan's cycles, and shoot from some of the frames."""
    picked: list[Replicas] = []
    sources = []

    def pick(stretch: Stretch) -> None:
        eligible = (plan.aim.quota > 0) | plan.bias.levels.physical[stretch.frames.levels]
        chance = plan.aim.chance(plan.bias.place(stretch.values)) * eligible
        rows = np.flatnonzero(rng.random(len(chance)) < chance)
        sources.append(rows % len(replicas))
        picked.append(stretch.frames[rows])

    done = walk(plan.bias, plan.moves, plan.pace, replicas, rng, plan.cycles, pick)
    origin, walkers = Replicas.joined(picked), np.concatenate(sources)
    if plan.aim.quota:
        chosen = rng.permutation(len(origin))[: plan.aim.quota]
        origin, walkers = origin[chosen], walkers[chosen]
    v = plan.moves.physical_velocities(origin.v, rng)
    shots = shoot(plan.transition, origin.x, v, plan.score, rng, plan.max_frames, plan.stride)
    return Exploration(done, shots, walkers)
