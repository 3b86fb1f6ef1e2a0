"""A bias that lets walkers climb from either state to every part of the barrier.

A ladder cuts one coordinate into rungs. With π_ℓ the equilibrium probability of a rung of ladder ℓ, walkers sample

    equilibrium × Σ_ℓ share_ℓ(rung) / π_ℓ(rung),

a mixture in which each ladder's rungs are about equally likely. There is a ladder on each of the user's variables, one
on the relative distance to the two states, and one on the learned committor once it exists. A barrier that one
coordinate hides is then still climbed on another, and the cost grows only with the number of variables.
Any π_ℓ gives exact averages after reweighting; good ones make them cheap.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.walkers import TRIES, Moves, Walkers
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

RUNGS = 48
MIDDLE = 18  # the committor's rungs from here to the mirror image are the barrier's
MAX_LADDERS = 6  # on the user's variables
HEADROOM = 4.0  # kT above the barrier, beyond which rungs are no longer helped
AVOIDED = 2
MAX_HEIGHT = 150.0  # kT


@dataclass(frozen=True)
class Place:
    """Where frames stand."""

    side: Array  # −1 in the start state, +1 in the end state, AVOIDED in a third, else 0
    logit: Array  # of the committor, or a guess from distances
    rungs: Array  # (frame, ladder)


class Coordinates:
    """Maps values of the transition's `full_space` to places. `committor` corrects the guess from distances."""

    def __init__(self, transition: Transition, committor: Callable[[Array, Array], Array] | None = None) -> None:
        self.transition, self.committor = transition, committor
        ends = transition.space.values(transition.structures).astype(float)
        limited = sorted({column for region in transition.regions for column in region.bounds})
        self.columns = np.array([*limited, *(c for c in range(ends.shape[1]) if c not in limited)][:MAX_LADDERS])
        periods, lengths = transition.space.periods, transition.lengths
        self.periodic = np.concatenate([periods[self.columns] > 0, [False, False]])
        self.lows = np.where(periods > 0, -periods / 2, ends.mean(0) - 2 * lengths)[self.columns].astype(np.float32)
        self.widths = (np.where(periods > 0, periods, 4 * lengths)[self.columns] / RUNGS).astype(np.float32)
        self._scales = np.zeros(len(transition.full_space), np.float32)
        self._scales[: len(lengths)] = lengths**-2.0
        self.ends = self.place(transition.full_space.values(transition.structures)).rungs

    def place(self, values: Array) -> Place:
        near, far = (np.sqrt(np.square(region.gaps(values)) @ self._scales) for region in self.transition.regions)
        side = (far == 0).astype(np.int8) - (near == 0)
        between = (near - far) / (near + far)
        logit = 8 * between if self.committor is None else self.committor(values, between)
        steps = np.empty((len(values), len(self.periodic)), np.float32)
        steps[:, :-2] = (values[:, self.columns] - self.lows) / self.widths
        steps[:, -2] = between
        steps[:, -1] = np.arcsinh(logit / 4) / 3  # fine near the barrier, and out to ±40
        steps[:, -2:] = np.where(side[:, None], 2 * side[:, None], steps[:, -2:].clip(-0.999, 0.999))
        steps[:, -2:] = (steps[:, -2:] + 1) * (RUNGS / 2 - 1) + 1  # the first and last rungs are the states
        for region in self.transition.avoided:
            side[region.contains(values)] = AVOIDED
        rungs = np.floor(steps).astype(np.intp)
        return Place(side, logit, np.where(self.periodic, rungs % RUNGS, rungs.clip(0, RUNGS - 1)))

    def arcs(self, ladder: int) -> list[Array]:
        """The rungs passed on each way from the start structure to the end structure."""
        first, last = sorted(self.ends[:, ladder])
        around = [np.arange(last, first + RUNGS + 1) % RUNGS] if self.periodic[ladder] else []
        return [np.arange(first, last + 1), *around]


def _stationary(rungs: Array, periodic: bool) -> Array:
    """Where walkers whose rungs went as `rungs`, (time, walker), would settle. This is known long before they do."""
    counts = np.bincount((rungs[:-1] * RUNGS + rungs[1:]).ravel(), minlength=RUNGS**2).reshape(RUNGS, RUNGS) + 0.0
    neighbours = np.roll(np.eye(RUNGS), 1, axis=1) if periodic else np.eye(RUNGS, k=1)
    counts += 0.5 * (neighbours + neighbours.T)
    balance = (counts / counts.sum(1, keepdims=True)).T - np.eye(RUNGS)
    balance[-1] = 1
    return np.linalg.solve(balance, np.eye(RUNGS)[-1]).clip(1e-30)


def _free_energies(rungs: Array, weights: Array) -> Array:
    """−log of each rung's probability, and NaN for a rung that no walker saw."""
    mass = np.bincount(rungs.ravel(), weights.ravel(), RUNGS)
    return -np.log(np.where(mass > 0, mass, np.nan) / mass.sum())


class Ladders:
    """The bias, from `heights`: the free energy in kT of each rung, shaped (ladder, rung)."""

    def __init__(self, coordinates: Coordinates, heights: Array | None = None) -> None:
        self.coordinates = coordinates
        count, learned = len(coordinates.periodic), coordinates.committor is not None
        self.heights = np.zeros((count, RUNGS)) if heights is None else heights
        self.barrier = min(max(self._crest(ladder) for ladder in range(count)), MAX_HEIGHT)
        lifted = np.minimum([self.profile(ladder) for ladder in range(count)], self.barrier + HEADROOM)
        if learned:  # Past the bottom of a basin, the committor's rungs lead away from the barrier.
            lifted[-1, -MIDDLE:-1] = np.minimum.accumulate(lifted[-1, -MIDDLE:-1])
            lifted[-1, MIDDLE - 1 : 0 : -1] = np.minimum.accumulate(lifted[-1, MIDDLE - 1 : 0 : -1])
        shares = np.array([(0.3 if learned else 0.7) / (count - 2)] * (count - 2) + [0.1, 0.6 if learned else 0.2])
        boosts = shares[:, None] / RUNGS * np.exp(lifted)
        boosts[-2:, [0, -1]] *= 4  # the states' own weights enter every rate
        self._boosts, self._offsets = boosts.ravel(), RUNGS * np.arange(count)
        self.least_bias = -float(np.log(boosts.max(1).sum()))

    def profile(self, ladder: int) -> Array:
        """A ladder's heights. Unseen rungs are put a little above the highest, which draws walkers on to them."""
        heights = self.heights[ladder]
        return np.where(np.isnan(heights), np.nanmax(heights) + 1, heights)

    def _crest(self, ladder: int) -> float:
        """The highest rung on the lowest way between the two structures."""
        if ladder == len(self.heights) - 1:
            return float(np.nan_to_num(self.heights[ladder, MIDDLE:-MIDDLE]).max())
        return float(min(self.profile(ladder)[arc].max() for arc in self.coordinates.arcs(ladder)))

    def weights(self, place: Place) -> Array:
        """The factor that turns the walkers' density into equilibrium."""
        return 1 / (self._boosts[place.rungs + self._offsets] @ np.ones(len(self._offsets)))

    def bias(self, values: Array) -> Array:
        """Walkers stay out of third states: no counted path enters one, and a rate is a ratio that needs none."""
        place = self.coordinates.place(values)
        return np.where(place.side == AVOIDED, np.inf, np.log(self.weights(place)))

    def refined(self, values: Array, coordinates: Coordinates | None = None) -> "Ladders":
        """Better heights from the values, (cycle, walker, variable), that walkers took under this bias.

        Given other `coordinates`, the new ladders stand on those.
        """
        flat = values.reshape(-1, values.shape[-1])
        place = self.coordinates.place(flat)
        weights, new = self.weights(place), place if coordinates is None else coordinates.place(flat)
        heights = np.empty_like(self.heights)
        for ladder, periodic in enumerate(self.coordinates.periodic):
            rungs = place.rungs[:, ladder]
            settled = _stationary(rungs.reshape(values.shape[:2]), periodic)
            seen = np.bincount(rungs, minlength=RUNGS)
            heights[ladder] = _free_energies(new.rungs[:, ladder], weights * settled[rungs] / seen[rungs])
        return Ladders(coordinates or self.coordinates, heights)


@dataclass(frozen=True)
class Walk:
    """Walkers' frames, taken after each cycle."""

    values: Array  # (cycle + 1, walker, variable), the first from before the walk
    state: Array  # (walker, 2, atom, 3): x and v at the end


def walk(
    ladders: Ladders,
    state: Array,
    rng: np.random.Generator,
    cycles: int,
    visit: Callable[[Walkers], None] = lambda walkers: None,
) -> Walk:
    """Move walkers under the bias, calling `visit` after each cycle."""
    transition = ladders.coordinates.transition
    walkers = Walkers(Moves(transition), state, transition.full_space, ladders.bias, ladders.least_bias)
    values = [walkers.values.copy()]
    for _ in range(cycles):
        walkers.jump(rng, TRIES)
        for _ in range(2):
            walkers.glide(rng, 2 * transition.frame_steps)
        values.append(walkers.values.copy())
        visit(walkers)
    return Walk(np.stack(values), walkers.state())


def climb(
    transition: Transition, streams: list[Array], rng: np.random.Generator, max_rounds: int, workplace: Workplace
) -> tuple[Ladders, list[Array]]:
    """Raise the bias from nothing until the barrier's height stops changing. Returns it, and the moved walkers."""
    ladders, barriers = Ladders(Coordinates(transition)), []
    for index in range(max_rounds):
        cycles = min(4 + 2 * index, 24)
        tasks = [(ladders, state, child, cycles) for state, child in zip(streams, rng.spawn(len(streams)), strict=True)]
        walks = list(workplace.map(walk, tasks))
        streams = [done.state for done in walks]
        ladders = ladders.refined(np.concatenate([done.values for done in walks], axis=1))
        barriers.append(ladders.barrier)
        if index >= 9 and np.ptp(barriers[-4:]) < 1.5:
            break
    return ladders, streams
