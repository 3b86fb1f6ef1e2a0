"""Refit, resample, reweight: rounds of fits, the exact ensemble on the refitted field, and all again if need be."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.cores import limited_to, single_threaded_blas
from openmm_bridge.errors import InputError, NotConvergedError, UnstableDynamicsError
from openmm_bridge.kinetics.checks import MAX_ERROR, Check, EnsembleNotConvergedError
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.network.ensemble import Ensemble
from openmm_bridge.network.survey import survey_motions
from openmm_bridge.network.two_states import exact_ensemble
from openmm_bridge.refinement.corrections import Corrections
from openmm_bridge.refinement.fitting import Evaluated, Fit
from openmm_bridge.refinement.frames import Draw, for_a_fit, in_state, on_barrier, survives_heat
from openmm_bridge.refinement.potentials import Potential, potential_for
from openmm_bridge.refinement.reweighting import WIDEST_SPREAD, Gaps, factor, overlap_checks, reweighted
from openmm_bridge.settings import EnsembleSettings, RefinementSettings
from openmm_bridge.store import Record, digest
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.workers import Workplace

CHUNK = 8  # frames that are evaluated and stored together
FIT_FRAMES = 144  # in a round
FIRST_ROUNDS, MOST_ROUNDS = 3, 5  # of fits, before an ensemble
RIDGES = (2e-4, 1.5e-3, 1e-2, 0.1, 1.0)
CAUTIOUS_ROUNDS = 2  # which begin further along those
SETTLED = 0.85  # of the spread before a round. With less, another round is worth its while
NARROW = 1.2  # kT: a spread that needs no further round
PROBE = 96  # frames of each ensemble, by which the overlap is first judged
ATTEMPTS = 3
PATHS, COARSER = 400, 1.6  # on the refitted field: at most so many, and an error so much larger than was asked for
LABEL = "Evaluating"


def _relaxation(forward: Rate, reverse: Rate) -> float:
    """Per ns."""
    return 1 / forward.mean_wait.value + 1 / reverse.mean_wait.value


@dataclass(frozen=True)
class Refinement:
    """The rates under a better potential, and the refitted force field that they were reweighted from."""

    potential: str
    rate: Rate
    reverse_rate: Rate
    ensemble: Ensemble = field(repr=False)  # on the refitted field
    transition: Transition = field(repr=False)  # whose `system` is the refitted one
    factor: Estimate  # by which reweighting changed the rate
    evaluations: int
    checks: list[Check] = field(repr=False)

    @property
    def half_life(self) -> Estimate:
        """In ns. The reweighting's error is taken to be shared by both directions."""
        own = self.ensemble
        speeding = _relaxation(self.rate, self.reverse_rate) / _relaxation(own.rate, own.reverse_rate)
        return own.half_life.times(Estimate(1.0, self.factor.relative_error).times(1 / speeding))


def _evaluate(potential: Potential, x: Array) -> Record:
    return dict(zip(("energies", "forces"), potential.evaluate(x), strict=True))


class _Refining:
    """All that it draws and evaluates is stored, so that it resumes with no evaluation made twice."""

    def __init__(
        self,
        transition: Transition,
        potential: Potential,
        settings: RefinementSettings,
        seed: int,
        workplace: Workplace,
    ) -> None:
        self.transition, self.potential, self.settings = transition, potential, settings
        self.seed, self.workplace, self.evaluated = seed, workplace, dict[str, int]()
        self.refitted, self.rounds = transition, 0
        self.folder = "refinement-" + digest(transition.work_key(), self._mark(), seed)

    def _mark(self) -> tuple[str, float]:
        """Tells potentials apart, and shows at once one that cannot run."""
        (energy,), _ = self.potential.evaluate(self.transition.structures[:1])
        if not math.isfinite(energy):
            reason = " ".join(getattr(self.potential, "faults", ()))
            raise InputError(f"The start structure has no energy under {self.potential.name}. {reason}".strip())
        return self.potential.name, round(energy, 1)

    @property
    def spent(self) -> int:
        return 1 + sum(self.evaluated.values())

    def _stored(self, name: str, make: Callable[[np.random.Generator], Record]) -> Record:
        if f"{self.folder}/{name}" not in self.workplace.store:
            self.workplace.store[f"{self.folder}/{name}"] = make(generator(self.seed, name))
        return self.workplace.store[f"{self.folder}/{name}"]

    def _evaluate(self, x: Array) -> Evaluated:
        chunks = (x[first : first + CHUNK] for first in range(0, len(x), CHUNK))
        named = [(f"{self.folder}/evaluated/{digest({'x': chunk})}", chunk) for chunk in chunks]
        tasks = {name: partial(tuple, (self.potential, chunk)) for name, chunk in named}
        self.workplace.complete(f"{LABEL} {self.potential.name}", _evaluate, tasks, f"{self.spent} frames so far")
        self.evaluated |= {name: len(chunk) for name, chunk in named}
        records = [self.workplace.store[name] for name, _ in named]
        return Evaluated(x, *(np.concatenate([record[key] for record in records]) for key in ("energies", "forces")))

    def _gaps(self, frames: Evaluated) -> Array:
        return (frames.energies - self.refitted.engine.energies(frames.x)) / self.transition.bath.kt

    def _refit(self, frames: Evaluated) -> None:
        if frames.sound.mean() < 0.5:
            raise NotConvergedError(f"Most evaluations of {self.potential.name} fail.")
        if not self.rounds:
            self.fit = Fit(self.transition, Corrections.of(self.transition, frames.x))
        self.rounds += 1
        with single_threaded_blas():
            self.fit.add(frames, self.refitted)
            self.refitted = self._with(self._stored(f"fit-{self.rounds}", partial(self._stable_fit, frames))["found"])

    def _with(self, parameters: Array) -> Transition:
        refitted = self.transition.with_forces(self.fit.corrections.added_to(self.transition.system, parameters))
        refitted.engine_choice = self.transition.engine.name
        refitted.engine = refitted.choose_engine(confirm=False)  # the reweighting takes its energies as they are
        return refitted

    def _stable_fit(self, frames: Evaluated, rng: np.random.Generator) -> Record:
        """Under the weakest ridge that opens no false well. The first frames lie furthest from where a fit leads."""
        for ridge in RIDGES[max(CAUTIOUS_ROUNDS + 1 - self.rounds, 0) :]:
            if survives_heat(self._with(parameters := self.fit.parameters(ridge)), frames.x, rng):
                return {"found": parameters}
        raise NotConvergedError("Every refitted force field has a false well, or is too stiff for the time step.")

    def fit_rounds(self, ensemble: Ensemble, fewest: int) -> None:
        """Sample on the refitted field and refit, until what is left over stops shrinking."""
        conformers = survey_motions(self.transition, self.seed, self.workplace).frames_within(self.transition.holds).x
        conformers, spread = np.concatenate([conformers, self.transition.structures]), math.inf
        for done in range(MOST_ROUNDS):

            def draw(rng: np.random.Generator) -> Record:
                return {"x": for_a_fit(self.refitted, ensemble, conformers, FIT_FRAMES, rng)}

            frames = self._evaluate(self._stored(f"frames-{self.rounds}", draw)["x"])
            earlier, spread = spread, float(np.nanstd(self._gaps(frames)))
            self.workplace.progress("Refitting", done + 1, MOST_ROUNDS, f"the energies differed by {spread:.1f} kT")
            self._refit(frames)
            room = self.settings.max_evaluations - self.spent - FIT_FRAMES - 3 * PROBE
            settled = spread < NARROW or SETTLED * earlier < spread < WIDEST_SPREAD
            if room < 0 or (done + 1 >= fewest and settled):
                return

    def _draws(self, ensemble: Ensemble, most: int) -> list[Draw]:
        """On the barrier and in each state. Where a symmetry exchanges the states, one stands for both."""
        held = self.refitted.holding(ensemble.transition.holds or ())

        def draw(state: int | None, rng: np.random.Generator) -> Record:
            return vars(on_barrier(ensemble, most, rng) if state is None else in_state(held, state, most, rng))

        places = enumerate((None, START) if ensemble.symmetric else (None, START, END))
        return [Draw(**self._stored(f"final-{self.rounds}-{n}-{most}", partial(draw, place))) for n, place in places]

    def reweight(self, ensemble: Ensemble) -> tuple[list[Gaps], Evaluated]:
        """Evaluate more frames while the precision asks for them and the overlap is worth it."""
        room = self.settings.max_evaluations - self.spent
        draws = self._draws(ensemble, max(room // (2 if ensemble.symmetric else 3) // CHUNK * CHUNK, PROBE))
        most, count = max(len(draw.x) for draw in draws), PROBE
        while True:
            found = [self._evaluate(draw.x[:count]) for draw in draws]
            values = [self._gaps(frames) for frames in found]
            zero = np.nanmedian(np.concatenate(values))
            gaps = [Gaps(own - zero, draw.groups[:count]) for own, draw in zip(values, draws, strict=True)]
            error = max(factor(gaps[0], state).relative_error for state in gaps[1:])
            effort = (error / self.settings.precision) ** 2
            hopeful = all(check.passed for check in overlap_checks(gaps[0], gaps[1:], most / count))
            enough = effort <= 1 and all(check.passed for check in overlap_checks(gaps[0], gaps[1:]))
            if enough or not hopeful or count >= most:
                columns = zip(*(vars(frames[: 2 * PROBE]).values() for frames in found), strict=True)
                return gaps, Evaluated(*map(np.concatenate, columns))
            count = min(most, CHUNK * math.ceil(count * min(max(1.1 * effort, 1.5), 4) / CHUNK))

    def run(self, ensemble: Ensemble, sampling: EnsembleSettings) -> Refinement:
        self.fit_rounds(ensemble, FIRST_ROUNDS)
        for attempt in range(1, ATTEMPTS + 1):
            refitted = self.workplace.within("on the refitted field")
            ensemble = exact_ensemble(self.refitted.as_given(), ensemble, sampling, seed=self.seed, workplace=refitted)
            (barrier, *states), frames = self.reweight(ensemble)
            checks = overlap_checks(barrier, states)
            if all(check.passed for check in checks):
                forward, backward = factor(barrier, states[0]), factor(barrier, states[-1])
                rates = reweighted(ensemble.rate, forward), reweighted(ensemble.reverse_rate, backward)
                return Refinement(self.potential.name, *rates, ensemble, self.refitted, forward, self.spent, checks)
            if attempt == ATTEMPTS or self.spent + FIT_FRAMES + 3 * PROBE > self.settings.max_evaluations:
                break
            self._refit(frames)
            self.fit_rounds(ensemble, 1)
        finding = next(check.finding for check in checks if not check.passed)
        raise EnsembleNotConvergedError(f"{finding} That is after {self.spent} evaluations.", checks)


def refine(
    transition: Transition,
    ensemble: Ensemble,
    better: Any,
    settings: RefinementSettings | None = None,
    *,
    sampling: EnsembleSettings | None = None,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> Refinement:
    """The rates of a transition under a better potential, from its exact `ensemble` under the force field.

    `better` is "gfn2", an ASE calculator or a function that makes one, or an OpenMM System with the same atoms.
    `sampling` holds the settings of the ensemble. Raises NotConvergedError if no refitted field overlaps it enough.
    """
    settings, workplace = settings or RefinementSettings(), workplace or Workplace()
    potential, sampling = potential_for(transition, better), sampling or EnsembleSettings()
    fewer = {"n_paths": min(PATHS, sampling.n_paths), "precision": min(COARSER * sampling.precision, MAX_ERROR)}
    coarser = sampling.model_copy(update=fewer | {"max_batches": sampling.budget})
    with limited_to(workplace.threads):
        held = transition.holding(ensemble.transition.holds or ())
        refining = _Refining(held, potential, settings, seed, workplace)
        try:
            return refining.run(ensemble, coarser)
        except UnstableDynamicsError as error:
            raise NotConvergedError("The refitted force field is unstable.") from error
        except InputError as error:  # the job itself has run, so the fault is the refitted field's
            raise NotConvergedError(f"On the refitted force field: {error}") from error
