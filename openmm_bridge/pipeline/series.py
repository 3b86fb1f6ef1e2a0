"""The rate of a run's transition at further temperatures."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from openmm_bridge.cores import beside
from openmm_bridge.errors import BridgeError
from openmm_bridge.inputs.job import load_job
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.kinetics.eyring import KCAL, activation
from openmm_bridge.network.ensemble import Ensemble
from openmm_bridge.network.two_states import exact_ensemble
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.workers import Workplace

PATHS = 100  # only the rate is kept, and its precision asks for more where it needs them


def _rate_at(
    job: Path, first: Ensemble, settings: EnsembleSettings, seed: int, workplace: Workplace, kelvin: float
) -> Rate:
    """The first temperature's paths seed the walkers, and its committor and free energies are the first bias."""
    transition = load_job(job, temperature=f"{kelvin!r} K").transition
    few = settings.model_copy(update={"n_paths": min(PATHS, settings.n_paths), "max_batches": settings.budget})
    return exact_ensemble(transition, first, few, seed=seed, workplace=workplace.within(f"at {kelvin:g} K")).rate


def measure_series(
    job: Path,
    first: Ensemble,
    temperatures: Sequence[float],
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> tuple[dict[str, Any] | None, list[str]]:
    """The summary's section, if two temperatures give a rate, and the reason for each that gives none."""
    rates, problems = {first.transition.bath.temperature: first.rate}, []
    rate_at = partial(_rate_at, job, first, settings, seed, workplace)
    for start in range(0, len(temperatures), workplace.threads):  # so many at a time fill the cores
        with ExitStack() as running:
            results = {
                kelvin: running.enter_context(beside(workplace.threads, partial(rate_at, kelvin)))
                for kelvin in temperatures[start : start + workplace.threads]
            }
            for kelvin, result in results.items():
                try:
                    rates[kelvin] = result()
                except BridgeError as error:
                    problems.append(f"At {kelvin:g} K: {error}")
    if len(rates) < 2:
        return None, problems
    found = activation(list(rates), [Estimate(rate.per_second, rate.standard_error) for rate in rates.values()])
    return {
        "temperatures_kelvin": list(rates),
        "per_second": [rate.per_second for rate in rates.values()],
        "standard_errors": [rate.standard_error for rate in rates.values()],
        "enthalpy_kcal_per_mol": found.enthalpy.value / KCAL,
        "enthalpy_standard_error_kcal_per_mol": found.enthalpy.standard_error / KCAL,
        "entropy_cal_per_mol_kelvin": 1e3 * found.entropy.value / KCAL,
        "entropy_standard_error_cal_per_mol_kelvin": 1e3 * found.entropy.standard_error / KCAL,
    }, problems
