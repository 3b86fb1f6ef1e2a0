"""What a proposal tells the user: each difference between the structures and what was done about it, or a refusal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from openmm_bridge.errors import InputError
from openmm_bridge.molecule.symmetry import Symmetry
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.runs import DIFFERENT, HEATING, Runs, Trace
from openmm_bridge.proposal.torsions import Kind

ANOTHER_BASIN = "Give a structure from another basin, or no end structure to find the slow motions."
_WRITE_A_JOB = "If they differ in something else, such as a distance, write a job file with that variable."


class UndecidedError(InputError):
    """The runs of two structures stay different, though no torsion keeps them apart."""

    def __init__(self, finding: str, runs: Runs) -> None:
        super().__init__(finding)
        self.runs = runs


def _names(traces: Sequence[Trace]) -> str:
    return ", ".join(trace.torsion.name for trace in traces)


def _changes(traces: Sequence[Trace]) -> str:
    return ", ".join(f"{t.torsion.name} ({round(t.values[0])} to {round(t.values[1])} deg)" for t in traces)


def _one_basin(paths: Sequence[Path], reason: str, advice: str = _WRITE_A_JOB) -> InputError:
    return InputError(f"{paths[0]} and {paths[1]} are in one basin: {reason}. {advice}")


def nothing_differs(paths: Sequence[Path]) -> InputError:
    return _one_basin(paths, f"no torsion of a rotatable bond or a ring differs by more than {DIFFERENT:g} deg")


def _only_like_groups(paths: Sequence[Path], differing: Sequence[Trace], runs: Runs) -> InputError:
    heavy = [trace for trace in differing if not trace.torsion.light] or differing
    kelvin, share = runs.bath.temperature, min(trace.crossings.mean() for trace in heavy)
    if not share:
        kelvin, share = HEATING * kelvin, min(trace.basins.crossings(runs.hot[trace]).mean() for trace in heavy)
    return _one_basin(
        paths,
        f"they differ only in symmetric groups or pyramidal atoms, {_changes(differing)}, which plain dynamics turns: "
        f"the slowest in {round(2 * runs.replicas * share)} of {2 * runs.replicas} runs of {runs.time:g} ps "
        f"at {kelvin:g} K",
        "For the rate of such a turn, write a job file with its torsion.",
    )


def nothing_separates(paths: Sequence[Path], runs: Runs) -> InputError:
    differing = [trace for trace in runs.traces if trace.differs]
    conditions = f"at {runs.bath.temperature:g} K plain dynamics"
    if not (shaping := [trace for trace in differing if trace.torsion.shapes]):
        return _only_like_groups(paths, differing, runs)
    # Each torsion may visit its other value while no replica ever has them all at once.
    near = [
        [Arc(trace.values[1 - n], 0).distance(trace.runs[n]) <= DIFFERENT for n in range(2)]
        for trace in shaping
        if not trace.torsion.light
    ]
    if near and not np.all(near, axis=0).any():
        if (time := runs.merging_time()) is None:
            return UndecidedError(f"No single torsion tells {paths[0]} from {paths[1]}.", runs)
        return _one_basin(paths, f"they differ in {_changes(shaping)}, but {conditions} blurs that within {time:g} ps")
    return _one_basin(
        paths,
        f"they differ in {_changes(shaping)}, but {conditions} "
        f"goes from one to the other within about {runs.time:g} ps",
    )


def _drift(trace: Trace, n: int) -> str:
    return f"{trace.torsion.name} leaves {trace.values[n]:.0f} deg and settles near {trace.settles_at(n):.0f} deg"


def not_metastable(paths: Sequence[Path], n: int, trace: Trace, runs: Runs) -> InputError:
    finding = (
        f"{paths[n]} is not metastable at {runs.bath.temperature:g} K: within {runs.time:g} ps, {_drift(trace, n)}."
    )
    if (time := runs.merging_time()) is None:
        return UndecidedError(finding, runs)
    return InputError(
        f"{finding} It and {paths[1 - n]} interconvert within {time:g} ps: by then no torsion tells their runs apart. "
        f"{ANOTHER_BASIN}"
    )


def relaxation(path: Path, target: Path, n: int, traces: Sequence[Trace]) -> str:
    return (
        f"Relaxed {path} into its basin, because {'; '.join(_drift(trace, n) for trace in traces)}. "
        f"The job uses the relaxed structure, and saves it as {target.name}"
    )


def _left_free(free: Sequence[Trace], slow: Sequence[Trace]) -> Iterator[str]:
    rings = {ring for trace in slow if trace.torsion.kind is Kind.MACROCYCLE for ring in trace.torsion.rings}
    if in_ring := [trace for trace in free if trace.torsion.rings & rings]:
        yield (
            "Left free in both states, because each further range in a macrocycle leaves long-lived conformers outside "
            f"both, where paths stall: {_changes(in_ring)}. The rate is that of the change in {_names(slow)}, "
            "whatever these do"
        )
    others = [trace for trace in free if trace.torsion.shapes and trace not in in_ring]
    if drifting := [trace for trace in others if trace.deserts(0) or trace.deserts(1)]:
        yield f"Left free in both states, because they do not stay where a structure has them: {_changes(drifting)}"
    if fast := [trace for trace in others if trace not in drifting]:
        yield f"Left free in both states, because they differ but change faster: {_changes(fast)}"
    if symmetric := [trace for trace in free if trace.torsion.kind is Kind.SYMMETRIC]:
        yield f"Left free in both states, because they turn a group with like sides: {_changes(symmetric)}"
    if inverted := [trace for trace in free if trace.torsion.kind is Kind.INVERSION]:
        yield f"Left free in both states, although a pyramidal atom is inverted: {_changes(inverted)}"


def _relation(symmetry: Symmetry, runs: Runs) -> str:
    atoms, numbers = list(runs.pair.model.topology.atoms()), runs.pair.molecule.numbers
    exchanged = ", ".join(atoms[atom].name for atom in symmetry.exchanged if numbers[atom] > 1)
    relation = "mirror images" if symmetry.sign < 0 else "one conformer"
    return (
        f"The states are {relation}{f', with like atoms exchanged ({exchanged})' if exchanged else ''}, "
        "so the rates in both directions are equal"
    )


def account(slow: Sequence[Trace], symmetry: Symmetry | None, runs: Runs) -> Iterator[str]:
    considered = [trace for trace in runs.traces if trace.torsion.shapes or trace in slow]
    kinds = "rotatable and ring" if any(trace.torsion.rings for trace in considered) else "rotatable"
    yield (
        f"Proposed from {runs.replicas} runs of {runs.time:g} ps from each structure: "
        f"of {len(considered)} {kinds} torsions, the states are set by {_changes(slow)}"
    )
    yield from _left_free([trace for trace in runs.traces if trace.differs and trace not in slow], slow)
    if symmetry is not None:
        yield _relation(symmetry, runs)
    in_small_rings = [trace for trace in slow if trace.torsion.kind is Kind.SMALL_RING]
    if len(in_small_rings) > 1:
        yield "A state needs all its ring's ranges at once, so a shape on the way, such as a twist-boat, is in neither"
