"""A run's summary in a few plain sentences."""

import math
from typing import Any


def time_text(nanoseconds: float) -> str:
    for name, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {name}"
    return f"{nanoseconds * 1e3:.3g} ps"


def _measured(estimate: dict[str, float]) -> str:
    """A value and its standard error, both to the error's second digit."""
    value, error = estimate["value"], estimate["standard_error"]
    digits = max(0, 1 - math.floor(math.log10(error))) if error > 0 else 3
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def _rate(rate: dict[str, Any]) -> str:
    low, high = rate["interval_95"]
    return (
        f"{rate['per_second']:.3g} ± {rate['standard_error']:.2g} /s; mean first passage {time_text(rate['mfpt_ns'])} "
        f"(95%: {time_text(1e9 / high)} to {time_text(1e9 / low)})"
    )


def _channel(channel: dict[str, Any], variables: list[dict[str, Any]]) -> str:
    where = ", ".join(
        f"{v['name']} = {round(math.degrees(x))}°" if v["unit"] == "rad" else f"{v['name']} = {x:.3g} {v['unit']}"
        for v in variables
        for x in [channel["centre"][v["name"]]]
    )
    share, error = channel["share"]["value"], channel["share"]["standard_error"]
    return f"{f'{share:.1%} ± {error:.1%}' if share < 1 else 'all'} of the flux, near {where}"


def findings(summary: dict[str, Any]) -> list[str]:
    """One line for each result that the run supports."""
    lines = []
    if "horizon_ps" in summary.get("training", {}):
        lines.append(f"Control: horizon {summary['training']['horizon_ps']:g} ps")
    if paths := summary.get("controlled"):
        cost = "" if paths["mean_cost_nats"] is None else f" at {paths['mean_cost_nats']:.1f} nats"
        lines.append(
            f"Controlled paths: {paths['n_paths']}, with {paths['hit_fraction']:.1%} hits{cost}; "
            f"effective sample size {paths['effective_sample_size']:.1f}"
        )
    if density := summary.get("density"):
        lines.append(f"Log transition {density['kind']}: {density['log_value']:.4f} ± {density['relative_error']:.4f}")
    if ensemble := summary.get("ensemble"):
        start, end = (state["name"] for state in summary["job"]["states"])
        duration, gap = ensemble["mean_duration_ps"], ensemble["free_energy_difference_kj_per_mol"]
        lines += [
            f"Exact paths: {ensemble['n_paths']}, worth {ensemble['effective_sample_size']:.0f} independent ones; "
            f"mean duration {_measured(duration)} ps",
            *(f"Channel {n}: {_channel(c, summary['job']['variables'])}" for n, c in enumerate(ensemble["channels"])),
            f"Free energy of {end} above {start}: {_measured(gap)} kJ/mol",
            f"Rate {start} → {end}: {_rate(summary['rate'])}",
            f"Rate {end} → {start}: {_rate(summary['reverse_rate'])}",
        ]
        if summary["job"]["avoided_states"]:
            lines.append("These are direct transitions: the times leave out every way through a third state")
    return lines
