"""A kinetic network, as users get it."""

from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np
from openmm import unit
from scipy.linalg import expm

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.kinetics.checks import Check
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.markov import Kinetics, jackknife
from openmm_bridge.network.routes import Route, routes
from openmm_bridge.paths import PathArrays, StoredPaths
from openmm_bridge.store import nest
from openmm_bridge.units import positive
from openmm_bridge.variables.space import Space

MEASURED = 0.35  # the relative error up to which an edge's rate is given


@dataclass(frozen=True)
class SurveyedMotion:
    """A motion's wells. Its barrier is rough, and so is its relaxation time if that has no error."""

    name: str
    kind: str
    atoms: tuple[int, ...]
    wells: dict[str, float]  # the population of each
    barrier_kj_per_mol: float
    time_ns: float
    time_error_ns: float | None = None


@dataclass(frozen=True)
class Held:
    """A motion that stayed in its well. `lifetime_ns` is that well's, roughly, if it is known."""

    name: str
    well: str
    atoms: tuple[int, ...]
    lifetime_ns: float | None


@dataclass(frozen=True)
class NetworkState:
    name: str
    population: Estimate
    structure: Array = field(repr=False)  # (atom, 3) in nm. NaN for a rare state in which no walker left a frame
    copy_of: str | None = None  # a state that is the same, with like atoms exchanged
    mirror_of: str | None = None


def rate_between(kinetics: Kinetics, source: Array, target: Array) -> Rate:
    """The rate between two sets of states, by any way, with the mean wait."""
    per_ps = kinetics.among([source, target]).rates[:, 0, 1]
    rate = jackknife(1e12 * per_ps)
    return Rate(rate.value, rate.standard_error, kinetics.n_groups, jackknife(per_ps * kinetics.wait(source, target)))


@dataclass(frozen=True)
class Network:
    """Long-lived states, most populated first, and the rates between them. A state is given by name or index."""

    system: MolecularSystem = field(repr=False)
    states: list[NetworkState]
    slower_than: float  # ps that each state lasts at least
    motions: list[SurveyedMotion] = field(repr=False)  # slowest first
    held: list[Held] = field(repr=False)
    kinetics: Kinetics = field(repr=False)
    checks: list[Check] = field(default_factory=list, repr=False)
    all_paths: PathArrays | None = field(default=None, repr=False)  # each from the lower index to the higher
    path_ends: Array = field(default_factory=lambda: np.zeros((0, 2), int), repr=False)
    space: Space | None = field(default=None, repr=False)  # the variables that tell the states apart

    @property
    def names(self) -> list[str]:
        return [state.name for state in self.states]

    def index(self, state: str | int) -> int:
        if state not in (*self.names, *range(len(self.states))):
            raise InputError(f"The network has no state {state!r}. Its states are: {'; '.join(self.names)}.")
        return self.names.index(state) if isinstance(state, str) else int(state)

    def _pair(self, source: str | int, target: str | int) -> tuple[int, int]:
        if self.index(source) == self.index(target):
            raise InputError(f"Name two different states, not {source!r} twice.")
        return self.index(source), self.index(target)

    @property
    def populations(self) -> Array:
        return self.kinetics.shares[0]

    @property
    def rates_per_second(self) -> Array:
        """The rate matrix: from each row's state directly to each column's. Each row sums to zero."""
        rates = 1e12 * self.kinetics.rates[0]
        return rates - np.diag(rates.sum(1))

    @property
    def timescales(self) -> list[Estimate]:
        """The relaxation times in ns, slowest first."""
        return [jackknife(1e-3 * times) for times in self.kinetics.relaxations()[0].T] if len(self.states) > 1 else []

    @property
    def edges(self) -> dict[tuple[int, int], Estimate]:
        """The direct rate per second for each ordered pair of states for which it is measured."""
        rates = 1e12 * self.kinetics.rates
        found = {(int(i), int(j)): jackknife(rates[:, i, j]) for i, j in np.argwhere(rates[0])}
        measured = {pair for pair, rate in found.items() if rate.relative_error <= MEASURED}
        return {(i, j): rate for (i, j), rate in found.items() if {(i, j), (j, i)} <= measured}

    def rate(self, source: str | int, target: str | int) -> Rate:
        """From one state to another by any way. Its `mfpt` is the passage time."""
        first, second = np.eye(len(self.states), dtype=bool)[list(self._pair(source, target))]
        return rate_between(self.kinetics, first, second)

    def routes(self, source: str | int, target: str | int) -> list[Route]:
        """The routes that carry at least 1% of the flux from one state to another, widest first."""
        return routes(self.kinetics.flux[0], *self._pair(source, target), self.names)

    def paths(self, source: str | int, target: str | int) -> StoredPaths[MolecularSystem]:
        """Exact paths of equal weight that lead directly from one state to another."""
        ends = self._pair(source, target)
        chosen = (self.path_ends == sorted(ends)).all(1)
        if self.all_paths is None or not chosen.any():
            raise InputError(f"No paths are kept from {source!r} to {target!r}: that edge carries little or no flux.")
        paths = self.all_paths.select(chosen)
        record = nest("paths", (paths if ends[0] < ends[1] else paths.reversed(self.system.engine)).to_record())
        return StoredPaths(self.system, {"edge": record}, {"edge": np.ones(len(paths), bool)})

    def to_networkx(self) -> nx.DiGraph:
        """States by name with their `population`, and the measured edges with `per_second` and `standard_error`."""
        graph, names = nx.DiGraph(), self.names
        for state in self.states:
            images = {key: name for key in ("copy_of", "mirror_of") if (name := getattr(state, key))}
            graph.add_node(state.name, population=state.population.value, **images)
        for (i, j), rate in self.edges.items():
            graph.add_edge(names[i], names[j], per_second=rate.value, standard_error=rate.standard_error)
        return graph

    def to_deeptime(self, lag: Any = None) -> Any:
        """A deeptime MarkovStateModel whose lag time, and so its time scales, are in ps.

        `lag` is by default the shortest relaxation time, or a millionth of the longest if that is more.
        """
        try:
            from deeptime.markov.msm import MarkovStateModel
        except ImportError as error:
            raise InputError("to_deeptime needs deeptime: run `pip install deeptime`.") from error
        times = [1e3 * time.value for time in self.timescales] or [self.slower_than]
        wanted = max(times[-1], 1e-6 * times[0]) if lag is None else positive(lag, unit.picosecond, "lag")
        steps = max(1, round(wanted))
        flows = self.populations[:, None] * expm(1e-12 * steps * self.rates_per_second).clip(0)
        flows = (flows + flows.T) / 2  # rounding leaves detailed balance slightly off
        stationary = flows.sum(1)
        return MarkovStateModel(flows / stationary[:, None], stationary / stationary.sum(), True, lagtime=steps)
