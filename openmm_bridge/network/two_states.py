"""The control and the rate of a transition, with each other motion held, averaged over or resolved."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths, sample
from openmm_bridge.control.solvent import carried_over
from openmm_bridge.control.training import fit_control, torch_device
from openmm_bridge.cores import limited_to
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.implicit import in_continuum
from openmm_bridge.kinetics.bursts import COOLING, LONGEST
from openmm_bridge.kinetics.ensemble import PathEnsemble, sample_ensemble
from openmm_bridge.kinetics.estimators import free_energy
from openmm_bridge.kinetics.following import continued
from openmm_bridge.kinetics.rounds import MORE
from openmm_bridge.network.assembly import assemble, held_motions
from openmm_bridge.network.choice import SHORTEST
from openmm_bridge.network.ensemble import Ensemble, with_bursts
from openmm_bridge.network.hard_steps import Step, transition_of
from openmm_bridge.network.markov import jackknife
from openmm_bridge.network.passage import FOLLOWING, Passage
from openmm_bridge.network.sampler import UNKNOWN, Finding, Sampled
from openmm_bridge.network.separation import MARGIN, holding, roles_for, rough_wait, separate, stirring
from openmm_bridge.network.solvent import ROUGH, ensemble_in_box
from openmm_bridge.network.survey import Survey, survey_motions
from openmm_bridge.network.tally import Microstates
from openmm_bridge.network.whole import WholeNetwork, edge_effort, lumped, threshold_in_ps
from openmm_bridge.settings import EnsembleSettings, TrainingSettings
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.workers import Workplace

CONTROL_MARGIN = 0.3  # a control rather holds a motion in doubt: its paths then begin where the structure is
SPARE = 1.15  # first legs, against as many as should give the paths that are asked for
IMPLICIT = "in implicit solvent"


def train(
    transition: Transition,
    settings: TrainingSettings | None = None,
    *,
    seed: int = 0,
    workplace: Workplace | None = None,
    check_horizon: Callable[[float], None] = lambda horizon: None,
) -> Control:
    """Learn a control that takes equilibrium draws from the start state to the end state.

    `check_horizon` hears the horizon, in ps, before any path of that length is run, and may raise.
    """
    settings, workplace = settings or TrainingSettings(), workplace or Workplace()
    torch_device(settings.device)
    if implicit := in_continuum(transition):
        learned = train(
            implicit, settings, seed=seed, workplace=workplace.within(IMPLICIT), check_horizon=check_horizon
        )
        return carried_over(learned, transition, seed, workplace)
    if transition.holds is None:
        with limited_to(workplace.threads):
            survey = survey_motions(transition, seed, workplace)
        transition = holding(survey, transition, roles_for(survey, rough_wait(survey), CONTROL_MARGIN).held)
    return fit_control(transition, settings.sized(transition.in_solvent), seed, workplace, check_horizon)


def needs_control(transition: Transition, seed: int, workplace: Workplace, survey: Survey | None = None) -> bool:
    """Whether only controlled paths can lead the exact ensemble's walkers from one state to the other.

    They need none if the survey's walkers have climbed each variable that defines a state.
    """
    if implicit := in_continuum(transition):
        return needs_control(implicit, seed, workplace.within(IMPLICIT))
    if transition.in_solvent:  # its pilot climbs by itself
        return not transition.space.compiled
    if not transition.engine.is_quick:  # its survey has too few walkers to start from
        return True
    survey = survey or survey_motions(transition, seed, workplace)
    climbed = {site for profile in survey.profiles for site in transition.sites(profile.motion.variable)}
    return not all(transition.sites(transition.space.variables[column]) & climbed for column in transition.limited)


@dataclass(frozen=True)
class _Work:
    """What every attempt at one transition's answer shares."""

    survey: Survey
    earlier: ControlledPaths | PathEnsemble | None  # paths of the transition, at any temperature
    settings: EnsembleSettings
    seed: int
    workplace: Workplace
    network_seeks_rate: bool = True  # a whole molecule's goes on until its relaxation time is precise instead

    def _paths_of(self, step: Step, sampled: Sampled, settings: EnsembleSettings) -> PathEnsemble:
        if (transition := transition_of(step, sampled.tally)) is None:
            raise NotConvergedError("The network's walkers have left no frame in an intermediate. Try another --seed.")
        known = [self.earlier.first_batch().x] if self.earlier else []
        seeds = np.concatenate([*known, self.survey.frames_within(transition.holds).x])
        return sample_ensemble(stirring(self.survey, transition), seeds, None, settings, self.seed, self.workplace)

    def _by_the_network(self, transition: Transition, sampled: Sampled, passage: Passage) -> Ensemble:
        """Whole paths if they share a first leg and can be followed on from it, and else those of one step."""
        directness = sampled.directness(passage.step.factor)
        leg, chance = passage.only_first_leg(directness) or (None, 0.0)
        if leg and passage.longest_stay < chance * FOLLOWING.for_system(transition):
            more = self.settings.model_copy(update={"n_paths": math.ceil(SPARE * self.settings.n_paths / chance)})
            legs = self._paths_of(leg, sampled, more)
            paths, step = continued(legs, transition, passage.longest_stay, self.seed, self.workplace), None
        else:
            paths = self._paths_of(passage.chief_step(directness), sampled, self.settings)
            step = paths.transition.start.name, paths.transition.end.name
        sides = passage.states.kinetics.among(passage.ends).populations
        constant, kt = jackknife(sides[:, END] / sides[:, START]), transition.bath.kt
        whole: dict[str, Any] = {
            "rate": passage.rate(),
            "reverse_rate": passage.rate(backward=True),
            "free_energy_difference": free_energy(constant, kt),
            "history": [],
        }
        error = whole["rate"].standard_error / whole["rate"].per_second
        if self.network_seeks_rate and error > 1.1 * self.settings.precision:
            whole["shortfall"] = f"The budget ran out with the network's rate at an error of {error:.1%}. {MORE}"
        return Ensemble(**vars(paths) | whole, step=step, _stretch=passage.stretch)

    def answer(self, transition: Transition, sampled: Sampled | None, passage: Passage | None) -> Ensemble:
        """`transition` says what is held."""
        if sampled and passage and not passage.can_be_shot_through(transition):
            return self._by_the_network(transition, sampled, passage)
        stirred, earlier = stirring(self.survey, transition), self.earlier
        seeds = [earlier.first_batch().x] if earlier else []
        if not isinstance(earlier, ControlledPaths):  # only those begin all over the start state
            seeds.append(self.survey.frames_within(transition.holds).x)
        prior = earlier.prior_for(stirred) if earlier else None
        if earlier and prior:
            prior = prior.warmed(transition.bath.temperature / earlier.transition.bath.temperature)
        paths = sample_ensemble(stirred, np.concatenate(seeds), prior, self.settings, self.seed, self.workplace)
        # A network has the slower returns, which must not be counted twice.
        longest = LONGEST if passage is None else max(2 * COOLING / transition.bath.friction, 1.0)
        paths = with_bursts(paths, longest, self.settings.precision, self.seed)
        if passage is None:
            return Ensemble(**vars(paths))
        rates: dict[str, Any] = {
            name: replace(rate, clustering=rate.clustering.times(passage.rate(backward).clustering))
            for name, rate, backward in (("rate", paths.rate, False), ("reverse_rate", paths.reverse_rate, True))
        }
        return Ensemble(**vars(paths) | rates, _stretch=passage.stretch)


def _passage(transition: Transition, states: Microstates) -> Passage:
    return Passage(states, Step(0, (START, END)), range(END + 1, END + 1 + len(transition.avoided)))


def _question(transition: Transition, states: Microstates) -> Finding:
    """The wait, or if the two-state sampler will give the rate, only what the other states do to the wait."""
    passage, lumping = _passage(transition, states), lumped(states, SHORTEST, 2)
    if lumping is None or not (rate := passage.rate()).per_second:
        return UNKNOWN
    if passage.can_be_shot_through(transition):
        return Finding(rate.clustering, 0.0)
    return Finding(rate.mean_wait, edge_effort(lumping.kinetics))


def _in_solvent(
    transition: Transition, earlier: object, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> Ensemble:
    """Walkers in a box start on `earlier` controlled paths only if there is no implicit solvent to learn in."""
    seeds, learned = transition.structures[:0], None
    if implicit := in_continuum(transition):
        there = workplace.within(IMPLICIT)
        control = train(implicit, seed=seed, workplace=there) if needs_control(implicit, seed, there) else None
        learned = exact_ensemble(implicit, control, ROUGH, seed=seed, workplace=there)
    elif isinstance(earlier, ControlledPaths):
        seeds = earlier.with_solvent().first_batch().x
    return ensemble_in_box(transition, learned, seeds, settings, seed, workplace)


def exact_ensemble(
    transition: Transition,
    control: Control | ControlledPaths | Ensemble | None = None,
    settings: EnsembleSettings | None = None,
    *,
    slower_than: Any = None,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> Ensemble:
    """Sample the physical transition paths.

    Walkers start from a control, from its paths, from the ensemble at another temperature, or from the survey alone.
    If there is a network, its wells that interconvert faster than the time `slower_than` are shown as one state.
    Raises NotConvergedError, saying what to change, if the run's own checks do not support a result.
    """
    settings, workplace = (settings or EnsembleSettings()).sized(transition.in_solvent), workplace or Workplace()
    threshold = threshold_in_ps(slower_than) or SHORTEST
    if isinstance(control, Control):
        control = sample(transition, control, min(256, settings.walkers), seed=seed, workplace=workplace)
    with limited_to(workplace.threads):
        if transition.in_solvent:
            return _in_solvent(transition, control, settings, seed, workplace)
        survey = survey_motions(transition, seed, workplace)
        work, question = _Work(survey, control, settings, seed, workplace), partial(_question, transition)
        roles, earlier = roles_for(survey, rough_wait(survey), MARGIN), None
        while roles != earlier:
            separation = separate(survey, roles, question, SHORTEST, False, settings, seed, workplace)
            held, sampled = transition.holding(separation.system.holds or ()), separation.sampled
            ensemble = work.answer(held, sampled, _passage(transition, sampled.states) if sampled else None)
            wait = 1e3 * ensemble.rate.mean_wait.value
            earlier, roles = roles, roles.reconciled(roles_for(survey, wait, MARGIN))
        ensemble = replace(ensemble, held=held_motions(survey, held))
        if sampled is None or (lumping := lumped(sampled.states, threshold, 2)) is None:
            return ensemble
        network = assemble(survey, sampled, lumping, threshold, seed, workplace)
        return replace(ensemble, network=network, checks=[*ensemble.checks, *sampled.checks])


def slowest_ensemble(
    whole: WholeNetwork,
    transition: Transition,
    controlled: ControlledPaths | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Ensemble:
    """The same for a transition between two wells of a network that is known already, with what that holds."""
    assert whole.sampled
    step = whole.step_of(transition)
    work = _Work(whole.survey, controlled, settings, seed, workplace, network_seeks_rate=False)
    with limited_to(workplace.threads):
        ensemble = work.answer(transition, whole.sampled, Passage(whole.sampled.states, step) if step else None)
    checks = [*ensemble.checks, *whole.network.checks]
    return replace(ensemble, held=whole.network.held, network=whole.network, checks=checks)
