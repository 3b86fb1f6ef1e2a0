"""Which torsions set the states, and which others the job names as variables."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from openmm_bridge.proposal.runs import GAP, LEAKY_IN_RING, Runs, Trace
from openmm_bridge.proposal.torsions import Kind

_SLOW = 0.1  # the share of replicas that may cross when hot, for a torsion that is not the slowest
_ISOMERIZED = 90.0  # degrees by which a stiff torsion must change to be in its other isomer
_MOST_VARIABLES = 6
_MOST_RING_VARIABLES = 12


def _slowest(separating: Sequence[Trace], runs: Runs) -> list[Trace]:
    """Over picoseconds, a torsion that hops every 100 ps also seems to separate. A hot run tells it from slow ones."""
    if len(separating) < 2:
        return list(separating)
    shares = {trace: trace.basins.crossings(runs.hot[trace]) for trace in separating}

    def speed(trace: Trace) -> tuple[float, float]:
        # Among those that hardly cross, the widest empty stretch marks the highest barrier.
        return max(shares[trace].sum(), _SLOW), -trace.gap

    kept: list[Trace] = []
    for trace in sorted(separating, key=speed):
        # A torsion next to a slower one may be held on one side by that one alone, so it must not cross from either.
        beside = any(set(trace.torsion.bond) & set(other.torsion.bond) for other in kept)
        if not kept or (shares[trace].max() == 0 if beside else shares[trace].min() <= _SLOW):
            kept.append(trace)
    return kept


def _fewest_in_macrocycles(separating: Sequence[Trace], runs: Runs) -> list[Trace]:
    """Of a macrocycle's torsions, keep only those that change their isomer, or else the one that hops least.

    A macrocycle has many long-lived conformers. Each further range would leave some outside both states.
    """

    def speed(trace: Trace) -> tuple[bool, int, float]:
        # A stiff torsion that keeps its isomer only leans with its neighbours.
        return trace.torsion.stiff, runs.halves(trace).passages(runs.long_runs[trace]), -trace.gap

    in_macrocycles = [trace for trace in separating if trace.torsion.kind is Kind.MACROCYCLE]
    if len(in_macrocycles) < 2:
        return list(separating)
    isomerized = [trace for trace in in_macrocycles if trace.torsion.stiff and trace.change > _ISOMERIZED]
    kept = isomerized or [min(in_macrocycles, key=speed)]
    return [trace for trace in separating if trace in kept or trace not in in_macrocycles]


def _with_whole_rings(slow: Sequence[Trace], traces: Sequence[Trace]) -> list[Trace]:
    """A small ring's torsions go together: a twist-boat shares some with each chair, and must count as neither."""
    mates = [
        trace
        for trace in traces
        if trace.torsion.kind is Kind.SMALL_RING
        and trace.differs
        and trace.gap >= GAP
        and trace.crossings.max() <= LEAKY_IN_RING
    ]
    kept = list(slow)
    for trace in kept:  # it grows, and so reaches fused rings
        kept += [mate for mate in mates if mate not in kept and mate.torsion.rings & trace.torsion.rings]
    return kept


def _is_slow_exchange(trace: Trace, runs: Runs) -> bool:
    """Whether the turn of a symmetric group, or an inversion, can be what the user asks about."""
    if trace.torsion.light and any(other.differs and not other.torsion.light for other in runs.traces):
        return False  # programs name like hydrogens in any order
    if trace.torsion.stiff or trace.torsion.kind is Kind.INVERSION:
        return True
    return not trace.crossings.any() and not trace.basins.crossings(runs.hot[trace]).any()


def slow_torsions(runs: Runs, traces: Sequence[Trace]) -> list[Trace]:
    """Those of `traces` that keep the two structures apart for long, in the order of their bonds."""
    separating = [trace for trace in traces if trace.separates]
    shaping = [trace for trace in separating if trace.torsion.shapes]
    slow = _slowest(
        _fewest_in_macrocycles(shaping, runs) or [trace for trace in separating if _is_slow_exchange(trace, runs)],
        runs,
    )
    slow = _with_whole_rings(slow, traces)
    return sorted(slow, key=lambda trace: trace.torsion.bond)


def further_variables(slow: Sequence[Trace], runs: Runs) -> list[Trace]:
    """Torsions to show the control: the rest of a slow ring, and rotors next to a slow bond, or near and changed."""
    centres = {atom for trace in slow for atom in trace.torsion.bond}
    bonds_away = nx.multi_source_dijkstra_path_length(runs.pair.graph, centres)
    rings = {ring for trace in slow for ring in trace.torsion.rings}

    def away(trace: Trace) -> float:
        return min(bonds_away.get(atom, np.inf) for atom in trace.torsion.bond)

    soft = [trace for trace in runs.traces if trace not in slow and not (trace.torsion.stiff or trace.torsion.light)]
    soft.sort(key=lambda trace: (away(trace), not trace.differs))
    in_rings = [trace for trace in soft if trace.torsion.rings & rings][: max(_MOST_RING_VARIABLES - len(slow), 0)]
    rotors = [trace for trace in soft if trace.torsion.kind is Kind.ROTOR and away(trace) <= 2 * trace.differs]
    return in_rings + rotors[: max(_MOST_VARIABLES - len(slow) - len(in_rings), 0)]
