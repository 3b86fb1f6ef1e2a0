"""The rate of a run's transition at further temperatures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from openmm_bridge.control.sampling import ControlledPaths
from openmm_bridge.errors import BridgeError
from openmm_bridge.inputs.job import load_job
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.kinetics.eyring import KCAL, activation
from openmm_bridge.network.two_states import exact_ensemble
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.workers import Workplace

PATHS = 100  # only the rate is kept, and its precision asks for more where it needs them


def _rate_at(
    kelvin: float,
    job: Path,
    controlled: ControlledPaths | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Rate:
    """The controlled paths seed the walkers, and the free energies that training found are the first bias."""
    transition = load_job(job, temperature=f"{kelvin!r} K").transition
    if controlled and controlled.survey is not None:
        controlled = replace(controlled, survey=controlled.survey * controlled.transition.bath.temperature / kelvin)

    def progress(task: str, done: int, total: int, remark: str) -> None:
        workplace.progress(f"{task} at {kelvin:g} K", done, total, remark)

    few = settings.model_copy(update={"n_paths": min(PATHS, settings.n_paths), "max_batches": settings.budget})
    return exact_ensemble(transition, controlled, few, seed=seed, workplace=replace(workplace, progress=progress)).rate


def measure_series(
    job: Path,
    known: dict[float, Rate],
    temperatures: Sequence[float],
    controlled: ControlledPaths | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> tuple[dict[str, Any] | None, list[str]]:
    """The summary's section, if two temperatures give a rate, and the reason for each that gives none."""
    rates, problems = dict(known), []
    for kelvin in temperatures:
        try:
            rates[kelvin] = _rate_at(kelvin, job, controlled, settings, seed, workplace)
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
