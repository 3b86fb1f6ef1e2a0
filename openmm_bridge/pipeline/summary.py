"""Results as the plain data of summary.json."""

import math
from dataclasses import asdict
from typing import Any

from openmm import unit

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths
from openmm_bridge.kinetics.checks import Check
from openmm_bridge.kinetics.ensemble import Ensemble
from openmm_bridge.kinetics.estimators import Rate
from openmm_bridge.transition import Transition


def of_transition(transition: Transition) -> dict[str, Any]:
    space, bath = transition.space, transition.bath
    units = {unit.radian: "rad", unit.nanometer: "nm"}
    return {
        "temperature_kelvin": bath.temperature,
        "friction_per_ps": bath.friction,
        "timestep_ps": bath.timestep,
        "engine": transition.engine.name,
        "avoided_states": len(transition.avoided),
        "variables": [{"name": v.name, "unit": units.get(v.unit, ""), "period": v.period} for v in space.variables],
        "states": [
            {"name": state.name, "ranges": {space.names[c]: [low, low + w] for c, (low, w) in region.bounds.items()}}
            for state, region in zip(transition.states, transition.regions, strict=True)
        ],
    }


def of_control(control: Control) -> dict[str, Any]:
    return {"horizon_ps": control.horizon, "history": control.history, "reviews": control.reviews}


def of_controlled(paths: ControlledPaths) -> dict[str, Any]:
    return {
        "n_paths": len(paths),
        "hit_fraction": paths.hit_fraction,
        "mean_cost_nats": paths.mean_cost,
        "effective_sample_size": paths.effective_sample_size,
    }


def of_rate(rate: Rate) -> dict[str, Any]:
    return {
        "per_second": rate.per_second,
        "standard_error": rate.standard_error,
        "interval_95": rate.interval,
        "mfpt_ns": rate.mfpt.value_in_unit(unit.nanosecond),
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


def of_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    """The sections of the summary that the ensemble stage fills."""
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
            "history": [{"batches": batches, **of_rate(rate)} for batches, rate in ensemble.history],
        },
        "rate": of_rate(ensemble.rate),
        "reverse_rate": of_rate(ensemble.reverse_rate),
        "checks": of_checks(ensemble.checks),
    }
