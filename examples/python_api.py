"""From OpenMM objects to a rate, with no job file: alanine dipeptide at 500 K."""

from openmm import app
from openmm.unit import degree, kelvin

from openmm_bridge import State, Torsion, TrainingSettings, Transition, exact_ensemble, sample, train
from openmm_bridge.inputs.locate import find_job

folder = find_job("alanine-dipeptide").parent
c7eq, c7ax = (app.PDBFile(str(folder / name)) for name in ("c7eq.pdb", "c7ax.pdb"))
system = app.ForceField("amber14-all.xml").createSystem(c7eq.topology, constraints=app.HBonds)

transition = Transition(
    system,
    c7eq.topology,
    [Torsion("phi", [4, 6, 8, 10]), Torsion("psi", [6, 8, 10, 16])],
    State("c7eq", c7eq.positions, {"phi": (-175 * degree, -50 * degree)}),
    State("c7ax", c7ax.positions, {"phi": (40 * degree, 90 * degree)}),
    temperature=500 * kelvin,
)
control = train(transition, TrainingSettings(rounds=40))
controlled = sample(transition, control, n_paths=256)
print(f"{controlled.hit_fraction:.0%} of controlled paths hit, at {controlled.mean_cost:.0f} nats")

ensemble = exact_ensemble(transition, controlled)
print(f"{len(ensemble)} exact paths; the first is {ensemble.to_mdtraj()[0]}")
print(f"Rate: {ensemble.rate.per_second:.3g} ± {ensemble.rate.standard_error:.2g} /s")
