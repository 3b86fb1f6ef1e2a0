"""A run's summary in a few plain sentences."""

import math
from itertools import takewhile
from typing import Any

from openmm_bridge.network.result import MEASURED
from openmm_bridge.report.answer import Answer, conditions
from openmm_bridge.report.numbers import measured, time_text

LISTED = 8  # of any kind of thing
IMPLICIT_NETWORK = "The motions, states and relaxation times that follow are those of implicit solvent, not of the box"


def _measured(estimate: dict[str, float]) -> str:
    return measured(estimate["value"], estimate["standard_error"])


def _rate(rate: dict[str, Any]) -> str:
    low, high = rate.get("mfpt_interval_95_ns") or [1e9 / end for end in reversed(rate["interval_95"])]
    return (
        f"{rate['per_second']:.3g} ± {rate['standard_error']:.2g} /s; mean first passage {time_text(rate['mfpt_ns'])} "
        f"(95%: {time_text(low)} to {time_text(high)})"
    )


def _channel(channel: dict[str, Any], variables: list[dict[str, Any]]) -> str:
    where = ", ".join(
        f"{v['name']} = {round(math.degrees(x))}°" if v["unit"] == "rad" else f"{v['name']} = {x:.3g} {v['unit']}"
        for v in variables
        for x in [channel["centre"][v["name"]]]
    )
    share, error = channel["share"]["value"], channel["share"]["standard_error"]
    return f"{f'{share:.1%} ± {error:.1%}' if share < 1 else 'all'} of the flux, near {where}"


def _listed(items: list[str]) -> str:
    more = f"; and {len(items) - LISTED} more" if len(items) > LISTED else ""
    return "; ".join(items[:LISTED]) + more


def relaxation_times(network: dict[str, Any]) -> list[str]:
    """The slowest, as far as they are measured."""
    pairs = zip(network["timescales_ns"], network["timescale_standard_errors_ns"], strict=True)
    return [f"{time_text(t)} ± {error / t:.0%}" for t, error in takewhile(lambda p: p[1] <= MEASURED * p[0], pairs)]


def motion_time(motion: dict[str, Any]) -> str:
    time, error = motion["time_ns"], motion["time_error_ns"]
    return f"roughly {time_text(time, 1)}" if error is None else f"{time_text(time)} ± {error / time:.0%}"


def _network(network: dict[str, Any]) -> list[str]:
    threshold, motions = time_text(1e-3 * network["slower_than_ps"]), network["motions"]
    lines = [IMPLICIT_NETWORK] * network.get("implicit", False) + ["Motions, slowest first:"] * bool(motions)
    lines += [f"  {m['name']} ({m['kind']}: {', '.join(m['wells'])}): {motion_time(m)}" for m in motions[:LISTED]]
    if len(states := network["states"]) == 1:
        return [*lines, f"No motion is slow: all conformers that are not rare interconvert within {threshold}"]
    return [
        *lines,
        f"States that last longer than {threshold}: {len(states)}",
        *(f"  {n}. {state['name']}: {100 * state['population']:.3g}%" for n, state in enumerate(states[:LISTED])),
        f"Relaxation times: {_listed(relaxation_times(network))}",
    ]


def _held(motion: dict[str, Any]) -> str:
    lifetime = f" (lasts roughly {time_text(motion['lifetime_ns'], 1)})" if motion["lifetime_ns"] else ""
    return f"{motion['name']} {motion['well']}{lifetime}"


def _mechanism(summary: dict[str, Any]) -> list[str]:
    ensemble, job = summary["ensemble"], summary["job"]
    start, end = (state["name"] for state in job["states"])
    lines = [
        f"Rate {start} → {end}: {_rate(summary['rate'])}",
        f"Rate {end} → {start}: {_rate(summary['reverse_rate'])}",
        f"Free energy of {end} above {start}: {_measured(ensemble['free_energy_difference_kj_per_mol'])} kJ/mol",
    ]
    if ensemble.get("step"):
        lines.append("These rates are the network's, by any way: an intermediate outlasts any path")
    if job["avoided_states"]:
        lines.append("These are direct transitions: the times leave out every way through a third state")
    return lines + [f"Channel {n}: {_channel(c, job['variables'])}" for n, c in enumerate(ensemble["channels"])]


def _sampling(summary: dict[str, Any]) -> list[str]:
    lines = []
    if ensemble := summary.get("ensemble"):
        step = " of the direct step {} → {}".format(*ensemble["step"]) if ensemble.get("step") else ""
        lines.append(
            f"Exact paths{step}: {ensemble['n_paths']}, worth {ensemble['effective_sample_size']:.0f} independent "
            f"ones; mean duration {_measured(ensemble['mean_duration_ps'])} ps"
        )
    if "horizon_ps" in summary.get("training", {}):
        shares = ", ".join(f"{share:.0%}" for share in summary["training"].get("channel_shares", []))
        channels = f"; it sends {shares} of its paths through its channels" * ("," in shares)
        lines.append(f"Control: horizon {summary['training']['horizon_ps']:g} ps{channels}")
    if paths := summary.get("controlled"):
        cost = "" if paths["mean_cost_nats"] is None else f" at {paths['mean_cost_nats']:.1f} nats"
        lines.append(
            f"Controlled paths: {paths['n_paths']}, with {paths['hit_fraction']:.1%} hits{cost}; "
            f"effective sample size {paths['effective_sample_size']:.1f}"
        )
        if own := paths.get("rate"):
            lines.append(f"Rate from the control itself: {own['per_second']:.3g} ± {own['standard_error']:.2g} /s")
    if refined := summary.get("refined"):
        lines.append(
            f"Refined rate: {_rate(refined)}. It is {_measured(refined['reweighting_factor'])} times that of the "
            f"refitted force field, after {refined['evaluations']} evaluations"
        )
    if density := summary.get("density"):
        lines.append(f"Log transition {density['kind']}: {density['log_value']:.4f} ± {density['relative_error']:.4f}")
    return lines


def details(summary: dict[str, Any]) -> list[str]:
    """The mechanism, and then the sampling."""
    lines = _mechanism(summary) if "ensemble" in summary else []
    lines += _network(summary["network"]) if "network" in summary else []
    if held := summary.get("held"):
        lines.append(f"Held as in the structure: {_listed(list(map(_held, held)))}")
    return lines + _sampling(summary)


def findings(summary: dict[str, Any]) -> list[str]:
    """One line for each result that the run supports, with the answer first."""
    lines = (
        [f"{summary['molecule']['name']}: {', '.join(conditions(summary))}"]
        if {"molecule", "job"} <= set(summary)
        else []
    )
    if "rate" in summary:
        lines += [*Answer(summary).lines(), ""]
    return lines + details(summary)
