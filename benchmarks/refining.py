"""Refinement against an exact answer: python benchmarks/refining.py [NAME ...] [--seeds 20]. It needs OpenFF.

Each molecule runs with OpenFF 1.0.0, and is refined to Sage, which is only asked for energies and forces. A direct run
with Sage gives the answer. The seeds share the first run and the direct one.
"""

import argparse
import math
import tempfile
from pathlib import Path

from measure import header, row

import openmm_bridge as bridge
from openmm_bridge.kinetics.eyring import KCAL

MOLECULES = {
    "dimethylformamide": "O=CN(C)C",
    "dimethylthioacetamide": "CC(=S)N(C)C",
    "methyl dimethylcarbamate": "COC(=O)N(C)C",
}


def compare(name: str, seeds: int, folder: Path) -> None:
    first, sage = (bridge.smiles_job(MOLECULES[name], forcefield=[each]) for each in ("openff-1.0.0", "openff-2.2.1"))
    ensemble, better = (
        bridge.run(first, folder, bridge.Request("rate", slower_than="5 ps")).ensemble,
        sage.system.system,
    )
    transition = bridge.load_job(folder / "slowest").transition
    asked = transition.with_physics(better, transition.topology, transition.structures, transition.bath)
    direct = bridge.exact_ensemble(asked, settings=bridge.EnsembleSettings(precision=0.015)).rate
    found = [bridge.refine(transition, ensemble, better, seed=seed) for seed in range(1, seeds + 1)]
    ratios = [each.rate.per_second / direct.per_second for each in found]
    held = sum(low < direct.per_second < high for low, high in (each.rate.interval for each in found))
    gap = transition.bath.kt / KCAL * math.log(ensemble.rate.per_second / direct.per_second)
    error = max(each.rate.standard_error / each.rate.per_second for each in found)
    span = f"{min(ratios):.2f} to {max(ratios):.2f}"
    row(name, f"{gap:.1f}", span, f"{error:.0%}", f"{held} of {seeds}", max(each.evaluations for each in found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MOLECULES))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    header("Molecule", "Gap in barriers, kcal/mol", "Refined over direct", "Error", "Interval holds", "Evaluations")
    for molecule in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            compare(molecule, options.seeds, Path(scratch))
