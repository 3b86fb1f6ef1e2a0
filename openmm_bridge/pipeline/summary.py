"""Results as the plain data of summary.json."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import permutations
from typing import Any

from openmm import unit

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths
from openmm_bridge.inputs.about import About
from openmm_bridge.kinetics import eyring
from openmm_bridge.kinetics.checks import Check
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.ensemble import Ensemble
from openmm_bridge.network.result import MEASURED, Network
from openmm_bridge.refinement.refine import Refinement
from openmm_bridge.variables.space import Space

MOST_PASSAGES = 12  # the most populated states, between which passage times are listed


def _of_variables(space: Space) -> list[dict[str, Any]]:
    units = {unit.radian: "rad", unit.nanometer: "nm"}
    return [{"name": v.name, "unit": units.get(v.unit, ""), "period": v.period} for v in space.variables]


def of_system(system: MolecularSystem) -> dict[str, Any]:
    space, bath = system.space, system.bath
    ranges = [{space.names[c]: [low, low + w] for c, (low, w) in region.bounds.items()} for region in system.regions]
    return {
        "temperature_kelvin": bath.temperature,
        "friction_per_ps": bath.friction,
        "timestep_ps": bath.timestep,
        "engine": system.engine.name,
        "avoided_states": len(system.avoided),
        "variables": _of_variables(space),
        "states": [{"name": s.name, "ranges": own} for s, own in zip(system.states, ranges or [{}], strict=True)],
    }


def of_molecule(about: About) -> dict[str, Any]:
    mapped, atoms = about.smiles(mapped=True), list(about.model.topology.atoms())
    return {
        "name": about.name,
        "formula": about.formula,
        "smiles": about.smiles(),
        "force_field": about.force_field,
        "solvent": about.solvent,
        "mapped_smiles": mapped,
        "atom_names": [atom.name for atom in atoms[: max(about.particles) + 1]] if mapped else [],
    }


def of_control(control: Control) -> dict[str, Any]:
    return {
        "horizon_ps": control.horizon,
        "channel_shares": control.shares.tolist(),
        "history": control.history,
        "reviews": control.reviews,
    }


def of_controlled(paths: ControlledPaths) -> dict[str, Any]:
    return {
        "n_paths": len(paths),
        "hit_fraction": paths.hit_fraction,
        "mean_cost_nats": paths.mean_cost,
        "effective_sample_size": paths.effective_sample_size,
    }


def of_flux(rate: Rate) -> dict[str, Any]:
    return {"per_second": rate.per_second, "standard_error": rate.standard_error, "interval_95": rate.interval}


def of_rate(rate: Rate) -> dict[str, Any]:
    return of_flux(rate) | {
        "mfpt_ns": rate.mean_wait.value,
        "mfpt_standard_error_ns": rate.mean_wait.standard_error,
        "mfpt_interval_95_ns": rate.mean_wait.interval(rate.groups),
    }


def _with_barrier(rate: Rate, half_life: Estimate, temperature: float) -> dict[str, Any]:
    barrier = eyring.barrier(Estimate(rate.per_second, rate.standard_error), temperature)
    return of_rate(rate) | {
        "barrier_kcal_per_mol": barrier.value / eyring.KCAL,
        "barrier_kj_per_mol": barrier.value,
        "barrier_standard_error_kj_per_mol": barrier.standard_error,
        "half_life_s": 1e-9 * half_life.value,
        "half_life_standard_error_s": 1e-9 * half_life.standard_error,
    }


def of_checks(checks: list[Check]) -> list[dict[str, Any]]:
    return [
        {
            "name": c.name,
            "value": c.value if math.isfinite(c.value) else None,
            "limit": c.limit,
            "passed": bool(c.passed),
        }
        for c in checks
    ]


def _passages(network: Network) -> Iterator[dict[str, Any]]:
    for source, target in permutations(range(min(len(network.states), MOST_PASSAGES)), 2):
        if (rate := network.rate(source, target)).mean_wait.relative_error <= MEASURED:
            routes = [asdict(route) for route in network.routes(source, target)] if source < target else None
            yield {"from": source, "to": target, **of_rate(rate)} | ({"routes": routes} if routes else {})


def of_network(network: Network) -> dict[str, Any]:
    states = [
        {"name": state.name, "population": state.population.value, "standard_error": state.population.standard_error}
        | {key: name for key in ("copy_of", "mirror_of") if (name := getattr(state, key))}
        for state in network.states
    ]
    edges = [
        {"from": i, "to": j, "per_second": rate.value, "standard_error": rate.standard_error}
        for (i, j), rate in network.edges.items()
    ]
    return {
        "slower_than_ps": network.slower_than,
        "motions": [asdict(motion) for motion in network.motions],
        "variables": _of_variables(network.space) if network.space else [],
        "states": states,
        "rates_per_second": network.rates_per_second.tolist(),
        "edges": edges,
        "timescales_ns": [time.value for time in network.timescales],
        "timescale_standard_errors_ns": [time.standard_error for time in network.timescales],
        "passages": list(_passages(network)),
    }


def of_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    """The sections of the summary that the ensemble stage fills."""
    temperature = ensemble.transition.bath.temperature
    channels = [
        {"centre": c.centre, "share": asdict(c.share), "duration_ps": asdict(c.duration)} for c in ensemble.channels
    ]
    return {
        "ensemble": {
            "n_paths": len(ensemble),
            "effective_sample_size": ensemble.effective_sample_size,
            "n_shots": ensemble.n_shots,
            "transient_ps": ensemble.transient,
            "hottest_walkers_kelvin": ensemble.hottest,
            "mean_duration_ps": asdict(ensemble.mean_duration),
            "free_energy_difference_kj_per_mol": asdict(ensemble.free_energy_difference),
            "channels": channels,
            "step": ensemble.step,
            "history": [{"batches": batches, **of_rate(rate)} for batches, rate in ensemble.history],
        },
        "rate": _with_barrier(ensemble.rate, ensemble.half_life, temperature),
        "reverse_rate": _with_barrier(ensemble.reverse_rate, ensemble.half_life, temperature),
        "checks": of_checks(ensemble.checks),
        "held": [asdict(motion) for motion in ensemble.held],
        "network": ensemble.network and of_network(ensemble.network),
    }


def of_refinement(refinement: Refinement) -> dict[str, Any]:
    temperature, half_life = refinement.transition.bath.temperature, refinement.half_life
    return _with_barrier(refinement.rate, half_life, temperature) | {
        "potential": refinement.potential,
        "reverse_rate": _with_barrier(refinement.reverse_rate, half_life, temperature),
        "refitted_rate": of_rate(refinement.ensemble.rate),
        "reweighting_factor": asdict(refinement.factor),
        "evaluations": refinement.evaluations,
        "checks": of_checks([*refinement.checks, *refinement.ensemble.checks]),
    }
