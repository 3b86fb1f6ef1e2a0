"""A mean first-passage time from controlled paths, with deeptime's Girsanov estimator.

    python examples/deeptime_timescale.py RUN_FOLDER

A control that makes every path cross has weights far too uneven to reweight, so this weakens the run's control and
draws new paths. That suits barriers of a few kT. For a higher one it stops with a message: use the run's own rate.
"""

import sys
from pathlib import Path

import numpy as np
from deeptime.markov import GirsanovReweightingEstimator
from deeptime.markov.msm import MarkovStateModel

import openmm_bridge as bridge
from openmm_bridge.files.export_deeptime import girsanov_inputs

PATHS, BINS, BLOCKS = 8192, 12, 16
LAG = 0.6  # ps
COST = 0.6  # nats, of a path under the weakened control


def weakened(control, settings):
    """Scale a control down, in place. Its cost goes roughly as the square of its strength."""
    for seed in range(3):
        pilot = bridge.sample(
            control.transition, control, 256, settings.model_copy(update={"batch_size": 256}), seed=seed
        )
        control.network.scale.mul_(np.sqrt(COST / pilot.mean_cost))
    return control


def timescale(counts, lag_ps):
    """The slowest timescale. The end state absorbs, so this is the mean time to reach it."""
    seen = counts.sum(1) > 0
    counts = counts[seen][:, seen]
    return lag_ps * MarkovStateModel(counts / counts.sum(1, keepdims=True)).timescales(1)[0]


def first_passage(inputs, column=0, weighted=True):
    """The mean first-passage time in ps and its jackknife error, from bins along one variable."""
    values = inputs.values[..., column]
    dtrajs = inputs.dtrajs(np.digitize(values, np.linspace(values.min(), values.max(), BINS + 1)[1:-1]))
    g, m = inputs.reweighting_factors if weighted else (list(np.ones_like(inputs.g)), list(np.zeros_like(inputs.M)))
    lag = round(LAG / inputs.interval)
    estimator = GirsanovReweightingEstimator(lag, "sliding", n_states=int(np.max(dtrajs)) + 1)
    blocks = [
        estimator.fit(dtrajs[n::BLOCKS], reweighting_factors=(g[n::BLOCKS], m[n::BLOCKS])).fetch_model().count_matrix
        for n in range(BLOCKS)
    ]
    without = [timescale(sum(blocks[:n] + blocks[n + 1 :]), lag * inputs.interval) for n in range(BLOCKS)]
    return timescale(sum(blocks), lag * inputs.interval), np.std(without) * np.sqrt(BLOCKS - 1)


def main(folder):
    job = bridge.load_job(folder)
    transition = job.transition
    settings = bridge.SamplingSettings(**job.options.get("sampling", {}) | {"batch_size": 1024})
    control = weakened(bridge.Control.load(folder / "control.npz", transition), settings)
    inputs = girsanov_inputs(bridge.sample(transition, control, PATHS, settings, seed=3))
    column = transition.space.names.index(next(iter(transition.end.ranges)))
    for label, weighted in (("Reweighted", True), ("Without the weights", False)):
        value, error = first_passage(inputs, column, weighted)
        print(f"{label}: mean first passage {value:.1f} ± {error:.1f} ps")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except bridge.BridgeError as error:
        sys.exit(str(error))
