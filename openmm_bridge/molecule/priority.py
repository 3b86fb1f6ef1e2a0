"""Which branch of an atom ranks first, in the manner of Cahn, Ingold and Prelog."""

from openmm_bridge.molecule.chemistry import CARBON, NITROGEN, OXYGEN, Molecule

SPHERES = 5  # that are compared
_VALENCES = {CARBON: 4, NITROGEN: 3, OXYGEN: 2}


def _spare(molecule: Molecule, atom: int) -> int:
    return max(_VALENCES.get(molecule.numbers[atom], 0) - molecule.graph.degree[atom], 0)


def _substituents(molecule: Molecule, atom: int, parent: int) -> tuple[int, ...]:
    """The atomic numbers beyond an atom, highest first. A multiple bond counts its other atom again."""
    partners = [molecule.numbers[other] for other in molecule.graph[atom] if _spare(molecule, other)]
    again = [max(partners)] * _spare(molecule, atom) if partners else []
    beyond = [molecule.numbers[other] for other in molecule.graph[atom] if other != parent]
    return tuple(sorted([*beyond, *again], reverse=True))


def _rank(molecule: Molecule, centre: int, branch: int) -> list[list[tuple[int, ...]]]:
    spheres: list[list[tuple[int, ...]]] = [[(molecule.numbers[branch],)]]
    ways: list[tuple[int, ...]] = [(centre, branch)]
    for _ in range(SPHERES):
        ranked = sorted((molecule.numbers[way[-1]], _substituents(molecule, way[-1], way[-2])) for way in ways)
        spheres.append([substituents for _, substituents in reversed(ranked)])
        ways = [(*way, other) for way in ways for other in molecule.graph[way[-1]] if other not in way]
    return spheres


def senior_branch(molecule: Molecule, centre: int, axis: int) -> int | None:
    """The first atom of the highest branch of `centre`, apart from that to `axis`. None if two share that rank."""
    ranks = sorted((_rank(molecule, centre, atom), atom) for atom in molecule.graph[centre] if atom != axis)
    return ranks[-1][1] if len(ranks) == 1 or ranks[-1][0] != ranks[-2][0] else None
