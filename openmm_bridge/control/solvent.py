"""A control that was trained in implicit solvent, corrected in the box. Its weights are exact under any control."""

import copy
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import generator
from openmm_bridge.control.molecular import Control
from openmm_bridge.control.problem import tried
from openmm_bridge.control.steering import steering
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.equilibrium.survey import STREAMS
from openmm_bridge.learning.trainer import Outcome, figures, weights_of
from openmm_bridge.store import digest
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

STARTS, CYCLES = 16, 25  # of each stream, and for which they relax
GAINS = (1.0, 1.4, 2.0, 2.8, 4.0)  # of the force, tried in turn
ENOUGH_HITS = 0.93
LABEL = "Correcting the control"


def _strengthened(control: Control, factor: float) -> Control:
    network = copy.deepcopy(control.network)
    network.scale *= factor
    return replace(control, network=network)


def carried_over(learned: Control, transition: Transition, seed: int, workplace: Workplace) -> Control:
    """The control in the box of `transition`, with the least of some gains under which nearly all paths arrive."""
    transition = transition.holding(learned.transition.holds or ())
    name = "control-" + digest(transition.work_key(), weights_of(learned.network), seed)
    if name in workplace.store:
        return Control.from_record(workplace.store[name], transition)
    added = [variable.atoms for variable in learned.directions.space.variables[len(transition.space) :]]
    directions = steering(transition, added, learned.directions.elastic)
    moved = replace(learned, transition=transition, directions=directions, survey=None)
    same_force = learned.transition.bath.friction / transition.bath.friction  # the force is 2γkT ∂V/∂v

    rng = generator(seed, "carrying over")
    workplace.progress(LABEL, 0, len(GAINS), "")
    starts = list(workplace.map(draw_starts, [(transition, STARTS, child, CYCLES) for child in rng.spawn(STREAMS)]))
    trials: list[tuple[dict[str, float], Control]] = []
    for gain in GAINS:
        control = _strengthened(moved, same_force * gain)
        outcomes = list(
            workplace.map(tried, [(control, *task) for task in zip(starts, rng.spawn(STREAMS), strict=True)])
        )
        review = figures(
            Outcome(np.concatenate([o.hits for o in outcomes]), np.concatenate([o.costs for o in outcomes]))
        )
        trials.append(({"round": len(learned.history), "gain": gain, **review}, control))
        workplace.progress(LABEL, len(trials), len(GAINS), f"{review['hit_fraction']:.0%} hits")
        if review["hit_fraction"] >= ENOUGH_HITS:
            break
    kept, control = max(trials, key=lambda trial: trial[0]["hit_fraction"])
    control = replace(control, reviews=[review | {"kept": review is kept} for review, _ in trials])
    workplace.store[name] = control.to_record()
    return control
