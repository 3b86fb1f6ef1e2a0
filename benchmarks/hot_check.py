"""The exact stage beside brute force, when hot: python benchmarks/hot_check.py JOB --temperature 2200

The step is 1 fs. The exact stage runs twice: as it would by itself, and made to use a chain of levels, which a barrier
this low does not call for.
"""

from unittest import mock

from brute_force import watch
from jobs import job_parser, transition_of
from openmm import unit

import openmm_bridge as bridge
from openmm_bridge.kinetics import pilot

REPLICAS = 64

if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--nanoseconds", type=float, default=300, help="of brute force, all replicas together")
    options = parser.parse_args()
    kelvin, options.temperature = options.temperature, None  # the states are those of the job's own temperature
    cold = transition_of(options)
    parts = cold.system, cold.topology, cold.space.variables, cold.start, cold.end
    hot = bridge.Transition(*parts, temperature=kelvin * unit.kelvin, timestep=1 * unit.femtosecond)

    control = bridge.train(hot, bridge.TrainingSettings(rounds=10), seed=options.seed)
    for name, stuck in (("by itself", pilot.STUCK_PASSAGE), ("on a chain of levels", 0.0)):
        with mock.patch.object(pilot, "STUCK_PASSAGE", stuck):
            rate = bridge.exact_ensemble(hot, control, seed=options.seed).rate
        print(f"Exact stage {name}: {rate.per_second:.3g} ± {rate.standard_error:.2g} /s", flush=True)
    counts = watch(hot, hot.bath, REPLICAS, 1000 * options.nanoseconds / REPLICAS, 0.02, options.seed)
    for state, name in enumerate(("forward", "back")):
        print("Brute force, {}: {:.3g} ± {:.2g} /s".format(name, *counts.rate(state)))
