"""Bead chains with a hidden motion, against brute force: python benchmarks/hidden_motions.py [--count 30] [--seed 0]

The first torsion turns from trans to cis. No variable names the second, whose well changes the first one's barrier and
which takes from a hundredth to a hundred times as long. Brute force begins at equilibrium in trans, or in the part of
it that the run says it held, and then lets both torsions move.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openmm
from measure import header, row
from openmm import unit

import openmm_bridge as bridge

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests", "systems"))
from toys import Measured, chain_model, chain_positions, mean_of

KT = 2.494  # kJ/mol
GRID = 2 * np.pi * np.arange(24) / 24
BRIEF = bridge.TrainingSettings(rounds=8, paths=32, equilibration=20)  # the exact stage takes only seeds from a control


@dataclass(frozen=True)
class HiddenMotion:
    """Energies are in kJ/mol. The structures have the second torsion at 180°."""

    slowness: float  # roughly, the second torsion's time over the first one's
    wells: int  # of the second torsion: 2 or 3
    coupling: float  # the first torsion's barrier is higher by this where the second is at 0 than where it is at 180°
    tilt: float  # and so is the energy

    @property
    def barrier(self) -> float:
        """The first torsion's, where the second is at 180°. It keeps the longest wait within reach of brute force."""
        return 17.0 - max(self.coupling, 0) / 2 - min(self.coupling, 0) / 4

    def energy(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of the map alone."""
        return (self.coupling * np.sin(first) ** 2 + self.tilt) * (1 + np.cos(second)) / 2

    @property
    def terms(self) -> tuple[tuple[int, float, float], tuple[int, float, float]]:
        hidden_barrier = self.barrier + KT * np.log(self.slowness)
        return (2, np.pi, self.barrier / 2), (self.wells, np.pi * (self.wells == 2), hidden_barrier / 2)

    def transition(self) -> bridge.Transition:
        system, topology = chain_model(self.terms[:1])
        system.getForce(2).setTorsionParameters(1, 1, 2, 3, 4, *self.terms[1])
        coupling = openmm.CMAPTorsionForce()
        coupling.addMap(len(GRID), self.energy(GRID, GRID[:, None]).ravel())
        coupling.addTorsion(0, 0, 1, 2, 3, 1, 2, 3, 4)
        system.addForce(coupling)
        trans = bridge.State("trans", chain_positions(np.pi), {"a": [150, -150] * unit.degree})
        cis = bridge.State("cis", chain_positions(0.0), {"a": [-30, 30] * unit.degree})
        bath = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond}
        return bridge.Transition(system, topology, [bridge.Torsion("a", [0, 1, 2, 3])], trans, cis, **bath)

    def starts(self, count: int, held: bool, rng: np.random.Generator) -> np.ndarray:
        """The two torsions, drawn by Boltzmann's law. In a chain with no other terms, that is exact."""
        reach = np.pi / self.wells if held else np.pi
        first, second = (
            np.pi + np.radians(30) * rng.uniform(-1, 1, 200 * count),
            np.pi + reach * rng.uniform(-1, 1, 200 * count),
        )
        energy = self.energy(first, second)
        for angles, (periodicity, phase, height) in zip((first, second), self.terms, strict=True):
            energy += height * (1 + np.cos(periodicity * angles - phase))
        odds = np.exp(-energy / KT)
        rows = rng.choice(len(odds), count, p=odds / odds.sum())
        return np.array(
            [chain_positions(*angles) for angles in zip(first[rows], second[rows], strict=True)], np.float32
        )


def mean_wait(transition: bridge.Transition, x: np.ndarray, rng: np.random.Generator) -> Measured:
    """Of plain dynamics from each frame, in ns."""
    engine, waits, elapsed, chunk = transition.engine, [], 0, 200
    v = engine.thermal_velocities(x, rng)
    while len(x):
        segment = engine.advance(x, v, rng, 4 * transition.frame_steps, frames=chunk)
        arrived = transition.regions[1].contains(transition.space.values(segment.x))
        done = arrived.any(0)
        waits += (elapsed + 1 + arrived.argmax(0)[done]).tolist()
        x, v, elapsed = segment.x[-1, ~done], segment.v[-1, ~done], elapsed + chunk
        x = x - x.mean(1, keepdims=True)
    return mean_of(4e-3 * transition.frame_interval * np.array(waits))


def compare(
    motion: HiddenMotion, seed: int, settings: bridge.EnsembleSettings | None = None, replicas: int = 512
) -> tuple[bridge.Ensemble, Measured]:
    transition, rng, workplace = motion.transition(), np.random.default_rng(seed), bridge.Workplace()
    control = bridge.train(transition, BRIEF, seed=seed, workplace=workplace)
    ensemble = bridge.exact_ensemble(transition, control, settings, seed=seed, workplace=workplace)
    return ensemble, mean_wait(transition, motion.starts(replicas, bool(ensemble.held), rng), rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draws, ratios = np.random.default_rng(options.seed), []
    header("Slowness", "Wells", "Coupling", "Tilt", "Treated as", "Wait, ns", "Brute force", "Ratio", "s")
    for index, slowness in enumerate(np.geomspace(0.01, 100, options.count)):
        drawn = HiddenMotion(slowness, int(draws.integers(2, 4)), draws.uniform(-9, 9), draws.uniform(-4, 4))
        about, began = (f"{slowness:.2g}", drawn.wells, f"{drawn.coupling:.1f}", f"{drawn.tilt:.1f}"), time.monotonic()
        try:
            found, truth = compare(drawn, options.seed + index)
        except bridge.NotConvergedError as error:
            row(*about, f"refused: {error}")
            continue
        role, wait = "held" if found.held else "split" if found.network else "averaged", found.rate.mean_wait.value
        ratios.append(wait / truth.value)
        brute = f"{truth.value:.3g} ± {truth.error / truth.value:.0%}"
        row(*about, role, f"{wait:.3g}", brute, f"{ratios[-1]:.2f}", f"{time.monotonic() - began:.0f}")
    print(
        f"{len(ratios)} of {options.count} gave an answer, from {min(ratios):.2f} to {max(ratios):.2f} of brute force"
    )
