"""A control for a molecule: the network's gradient, turned into a shift of the noise along the soft directions."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.control import kernels
from openmm_bridge.control.gates import Gates, gates_in, gates_record, shares_of
from openmm_bridge.control.steering import steering
from openmm_bridge.dynamics.systems import system_digest
from openmm_bridge.errors import InputError, UnstableDynamicsError
from openmm_bridge.learning.network import MOMENTUM, Features, ValueNetwork
from openmm_bridge.learning.rollout import Step
from openmm_bridge.learning.trainer import load_weights, weights_of
from openmm_bridge.store import Record, as_text, from_text, nest, part, read_record, write_record
from openmm_bridge.transition import Transition
from openmm_bridge.variables.kinds import Variable
from openmm_bridge.variables.soft import Modes, SoftDirections
from openmm_bridge.variables.space import Space
from openmm_bridge.variables.spans import Span

FRAMES_HELD = 2  # the control is refreshed after this many frames
AIMED = 0.85  # the share of the horizon by which training wants paths to arrive


def features_of(transition: Transition, space: Space) -> Features:
    """Inputs on which the two structures lie about two units apart."""
    return Features(space.periods, space.values(transition.structures).mean(0), space.lengths(transition.structures))


def _view(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def _listed(variables: Sequence[Variable]) -> list[list[Any]]:
    return [[type(variable).__name__, list(variable.atoms)] for variable in variables]


def _added_variables(about: dict[str, Any], probe: Array, transition: Transition, source: object) -> list[list[int]]:
    """The atoms of the variables that a saved control reads after the user's, if it belongs to this transition."""
    # A former System differs only in impropers, and weights are exact under any control.
    systems = filter(None, (transition.system, transition.former_system))
    if all(about["system"] != system_digest(system, probe) for system in systems):
        raise InputError(f"{source} was trained with a different system. Use its own job, or train anew.")
    listed, own = json.loads(about["set of variables"]), _listed(transition.space.variables)
    users = listed[: about.get("user's variables", len(own))]  # format version 1 does not say how many they are
    added = listed[len(users) :]
    fitting = all(kind in ("Angle", "Torsion") and set(atoms) <= set(transition.solute) for kind, atoms in added)
    if users != own or not fitting:
        raise InputError(f"{source} was trained with a different set of variables. Use its own job, or train anew.")
    return [atoms for _, atoms in added]


def _check_direction(record: Record, transition: Transition, source: object) -> None:
    """Refuse a control that leads somewhere else. Format version 1 holds only the structure that it leads from."""

    def in_end_state(positions: Array) -> bool:
        return bool(transition.regions[1].contains(transition.space.values(positions[None]))[0])

    end = transition.end.name
    if in_end_state(record["probe"]):
        raise InputError(f"{source} was trained to leave {end}, not to reach it. Use its own job, or train anew.")
    if "target" in record and not in_end_state(record["target"]):
        raise InputError(f"{source} was trained to reach another state than {end}. Use its own job, or train anew.")


@dataclass(frozen=True)
class Push:
    """One evaluation of a control on a batch."""

    modes: Modes
    left: float  # the network's clock, in ps
    shift: Array  # δ, (replica, atom, 3)
    momenta: Array  # along the modes, in thermal units
    by_values: Array  # ∂V/∂variables
    by_momenta: Array  # ∂V/∂momenta


class Retries(NamedTuple):
    """After the first `after` refreshes, the network's clock runs down its last `length` ones again and again."""

    after: int
    length: int


@dataclass(frozen=True)
class Control:
    """Steers a transition's dynamics into its end state within `horizon` ps.

    The network aims to arrive somewhat early. Its clock is then set back and stopped, so a late path is still driven.
    With `retries`, a path that is later still gets further tries.
    """

    transition: Transition
    directions: SoftDirections = field(repr=False)
    network: ValueNetwork
    horizon: float
    history: list[dict[str, float]] = field(default_factory=list, repr=False)  # of each round of training
    reviews: list[dict[str, float]] = field(default_factory=list, repr=False)  # trials on fresh paths along the way
    target: Array | None = field(default=None, repr=False)  # the structure it was trained to reach; None: the end's
    survey: Array | None = field(default=None, repr=False)  # the free energies that training found, as a Bias has them
    retries: Retries | None = None
    gates: Gates | None = field(default=None, repr=False)  # of the channels, if any are known

    @property
    def best_hits(self) -> float:
        """The highest share of hits in a review, or 1 for a control that had none."""
        return max((review["hit_fraction"] for review in self.reviews), default=1.0)

    @property
    def hold_steps(self) -> int:
        """Time steps between refreshes."""
        return FRAMES_HELD * self.transition.frame_steps

    @property
    def hold(self) -> float:
        return self.hold_steps * self.transition.bath.timestep

    @property
    def n_holds(self) -> int:
        """Refreshes within the horizon."""
        return max(1, math.floor(self.horizon / self.hold + 1e-6))

    @property
    def _first_try(self) -> int:
        return self.retries.after if self.retries else self.n_holds

    @property
    def n_aimed(self) -> int:
        """Refreshes before the time of arrival that training aims for."""
        return math.ceil(AIMED * self._first_try)

    def time_left(self, index: int) -> float:
        """The network's clock at a refresh."""
        if self.retries and index >= self.retries.after:
            return (self.retries.length - (index - self.retries.after) % self.retries.length) * self.hold
        return (self.n_aimed - index if index < self.n_aimed else (1 - AIMED) * self._first_try) * self.hold

    @cached_property
    def solute(self) -> kernels.Solute:
        directions = self.directions
        places = (3 * directions.atoms[:, None] + np.arange(3)).ravel()
        return kernels.Solute(places, directions.root_masses, directions.inverse_root_masses)

    @cached_property
    def _network_tables(self) -> kernels.NetworkTables:
        network, features = self.network, self.network.features
        *hidden, last = (layer for layer in network.layers if isinstance(layer, torch.nn.Linear))
        return kernels.NetworkTables(
            centres=_view(features.centres),
            rates=_view(features.rates),
            periodic=_view(features.periodic),
            clock_rates=_view(network.clock_rates),
            momentum=MOMENTUM,
            weights=tuple(_view(layer.weight) for layer in hidden),
            thresholds=tuple(_view(layer.bias) for layer in hidden),
            output=_view(last.weight),
            scale=_view(network.scale).reshape(1),
        )

    @cached_property
    def _tags(self) -> Array:
        return _view(self.network.tags)

    @property
    def shares(self) -> Array:
        """Of the paths that are sent through each channel."""
        return shares_of(self.gates)

    def gate_distances(self, values: Array) -> Array:
        """From the user's variables to each channel's gate, in its widths."""
        if self.gates is None:
            return np.zeros((*values.shape[:-1], 1))
        offsets = self.transition.space.difference(values[..., None, :], self.gates.centres)
        return np.linalg.norm(offsets / self.gates.widths, axis=-1)

    def draw_channels(self, count: int, rng: np.random.Generator) -> Array:
        """The channel of each new path. It is drawn before any noise, so weights stay exact."""
        return rng.choice(len(self.shares), count, p=self.shares) if len(self.shares) > 1 else np.zeros(count, int)

    def push(self, left: float, x: Array, v: Array, channels: Array | int = 0) -> Push:
        """The shift at (x, v), with `left` ps on the network's clock."""
        tags = self._tags[np.broadcast_to(channels, len(x))]
        modes, bath = self.directions.modes(x), self.transition.bath
        v, constants = np.require(v, np.float32, ("C", "W")), (float(bath.temperature), bath.kick, float(self.hold))
        return Push(
            modes, left, *kernels.push(self._network_tables, self.solute, tuple(modes), v, tags, float(left), constants)
        )

    def to_record(self) -> Record:
        about: dict[str, object] = {"horizon": self.horizon, "width": self.network.layers[0].out_features}
        about |= {"history": self.history, "reviews": self.reviews}
        probe = self.transition.structures[0]
        about |= {
            "system": system_digest(self.transition.system, probe),
            "set of variables": json.dumps(_listed(self.directions.space.variables)),
            "user's variables": len(self.transition.space),
            "retries": self.retries,
            "elastic": self.directions.elastic,
            "holds": None if self.transition.holds is None else [span.to_data() for span in self.transition.holds],
        }
        target = self.transition.structures[1] if self.target is None else self.target
        record = {
            "about": as_text(about),
            "probe": probe,
            "target": target,
            **nest("network", weights_of(self.network)),
            **gates_record(self.gates),
        }
        return record if self.survey is None else record | {"survey": self.survey}

    @classmethod
    def from_record(cls, record: Record, transition: Transition, source: object = "The control") -> "Control":
        if "probe" not in record:
            raise InputError(f"{source} does not hold a molecule's control.")
        about = from_text(record["about"])
        added = _added_variables(about, record["probe"], transition, source)
        _check_direction(record, transition, source)
        if about.get("holds") is not None:
            transition = transition.holding([Span.from_data(span) for span in about["holds"]])
        directions = steering(transition, added, about.get("elastic", False))
        features = features_of(transition, directions.space)
        gates = gates_in(record)
        network = ValueNetwork(
            features, about["horizon"], about["width"], np.random.default_rng(0), len(shares_of(gates))
        )
        weights = {"straying": np.ones(1), **part("network", record)}  # format version 1 has no channels
        if "pull" in weights:  # format version 1's name
            weights["penalty"] = weights.pop("pull")
        load_weights(network, weights)
        retries = Retries(*about["retries"]) if about.get("retries") else None
        trained = about["horizon"], about["history"], about["reviews"]
        target, survey = record.get("target"), record.get("survey")
        return cls(transition, directions, network, *trained, target, survey, retries, gates)

    def save(self, path: str | Path) -> None:
        """Write the control as plain arrays."""
        write_record(Path(path), self.to_record())

    @classmethod
    def load(cls, path: str | Path, transition: Transition) -> "Control":
        """Read a saved control. It must have been trained on this System and these variables, for this end state."""
        return cls.from_record(read_record(Path(path)), transition, path)


@dataclass
class Steered:
    """Paths under a control, each stopping in the end state, or as a miss where its push makes the dynamics blow up.

    A state is (x, v), shaped (path, 2, atom, 3).
    """

    control: Control
    channels: Array  # of the paths that are still under way

    @property
    def n_steps(self) -> int:
        return self.control.n_holds

    def _held(self, state: Array, shift: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The frames and log-weights of a hold, and which paths are sound. One that blows up stays where it was."""
        transition, sound = self.control.transition, np.ones(len(state), bool)
        frames, log_weight = np.repeat(state[None], FRAMES_HELD, axis=0), np.zeros(len(state))
        while sound.any():
            x, v, steps = state[sound, 0], state[sound, 1], transition.frame_steps
            try:
                segment = transition.engine.advance(x, v, rng, steps, frames=FRAMES_HELD, shift=shift[sound])
            except UnstableDynamicsError as error:
                if not error.replicas:
                    raise
                sound[np.flatnonzero(sound)[error.replicas]] = False
            else:
                frames[:, sound, 0], frames[:, sound, 1], log_weight[sound] = segment.x, segment.v, segment.log_weight
                break
        return frames, log_weight, sound

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        transition, x, v = self.control.transition, state[:, 0].copy(), state[:, 1].copy()
        shift = self.control.push(self.control.time_left(index), x, v, self.channels).shift
        frames, log_weight, sound = self._held(state, shift, rng)
        hits = transition.regions[1].contains(transition.space.values(frames[:, :, 0])).any(0)
        self.channels = self.channels[sound & ~hits]
        return Step(frames, log_weight, np.flatnonzero(sound & ~hits), hits)
