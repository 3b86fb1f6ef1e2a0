"""The exact ensemble in a box of solvent, from what was learned in implicit solvent."""

from dataclasses import replace

from openmm_bridge.arrays import Array
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.bursts import LONGEST
from openmm_bridge.kinetics.ensemble import sample_ensemble
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.network.ensemble import Ensemble, with_bursts
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

ROUGH = EnsembleSettings(n_paths=100, precision=0.15)  # in implicit solvent
MOST_CLUSTERING = 1.5  # by other motions there. With more, only a network in the box could tell the wait
NAMED = 6  # states


def _refuse_further_states(learned: Ensemble) -> None:
    by_the_network = not learned.history
    if learned.network and (by_the_network or learned.rate.clustering.value > MOST_CLUSTERING):
        names = "; ".join(state.name for state in learned.network.states[:NAMED])
        raise NotConvergedError(
            f"In implicit solvent, the wait depends on further states ({names}), and no network is sampled in a box. "
            "Give a job for one step between two of them, with the others' ranges as avoid in [transition]."
        )


def _widened(rate: Rate, implicit: Rate) -> Rate:
    """What other motions add to the wait is known only from implicit solvent, so it counts as an error."""
    return replace(rate, clustering=rate.clustering.times(Estimate(1.0, abs(implicit.clustering.value - 1))))


def ensemble_in_box(
    transition: Transition,
    learned: Ensemble | None,
    seeds: Array,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Ensemble:
    """The ensemble `learned` in implicit solvent tells what is held and stirred, and gives the first bias."""
    if learned:
        _refuse_further_states(learned)
        transition = transition.holding(learned.transition.holds or (), learned.transition.stirred)
    prior = learned.prior_for(transition) if learned else None
    paths = sample_ensemble(transition, seeds, prior, settings, seed, workplace)
    paths = with_bursts(paths, LONGEST, settings.precision, seed)
    if learned and learned.network:
        forward, reverse = _widened(paths.rate, learned.rate), _widened(paths.reverse_rate, learned.reverse_rate)
        paths = replace(paths, rate=forward, reverse_rate=reverse)
    return Ensemble(**vars(paths), held=learned.held if learned else [])
