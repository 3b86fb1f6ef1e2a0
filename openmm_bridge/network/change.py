"""What moves in a transition, in a chemist's words."""

from dataclasses import dataclass

from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.network.motions import Kind, Motion, find_motions
from openmm_bridge.transition import END, START, Transition

NAMED = 3  # motions
_WORDS = {
    Kind.BOND: "rotation about the bond",
    Kind.AMIDE: "rotation about the amide bond",
    Kind.AXIS: "rotation about the axis",
    Kind.RING: "a flip of the ring",
    Kind.INVERSION: "inversion at",
}


@dataclass(frozen=True)
class Change:
    words: str
    bonds: list[list[int]]  # that turn
    atoms: list[int]  # that invert, or that a variable of another kind reads
    symmetry: str | None  # "mirror" if the states are mirror images alone, or "copy" if like atoms change places


def _in_words(transition: Transition, motion: Motion) -> str:
    atoms = list(transition.topology.atoms())
    own = motion.variable.atoms if motion.kind is Kind.RING else sorted(*transition.sites(motion.variable))
    one_residue = len({atoms[atom].residue for atom in transition.solute}) == 1
    names = "–".join(atoms[atom].name for atom in own)
    return f"{_WORDS[motion.kind]} {names}" + ("" if one_residue else f" ({motion.name})")


def _symmetry(transition: Transition) -> str | None:
    signs = set()
    for symmetry in Moves(transition).symmetries:
        if transition.labels(transition.space.values(symmetry.apply(transition.structures))).tolist() == [END, START]:
            signs.add(symmetry.sign)
    return "copy" if 1 in signs else "mirror" if signs else None


def change_of(transition: Transition) -> Change:
    sites = transition.parting_sites
    moving = [motion for motion in find_motions(transition) if transition.sites(motion.variable) & sites]
    variables = [transition.space.variables[column] for column in transition.limited]
    words = [_in_words(transition, motion) for motion in moving[:NAMED]] + ["more"] * (len(moving) > NAMED)
    centres = {atom for site in sites if len(site) == 1 for atom in site}
    return Change(
        words=" and ".join(words) or f"a change in {', '.join(variable.name for variable in variables)}",
        bonds=sorted(sorted(site) for site in sites if len(site) == 2),
        atoms=sorted(centres if sites else {atom for variable in variables for atom in variable.atoms}),
        symmetry=_symmetry(transition),
    )
