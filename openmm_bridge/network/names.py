"""What a chemist calls the wells of a motion."""

from collections import Counter

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import CARBON, HYDROGEN, Molecule
from openmm_bridge.molecule.graph import beyond
from openmm_bridge.molecule.priority import senior_branch
from openmm_bridge.network.motions import Kind, Motion
from openmm_bridge.variables.kinds import Pucker

PLANAR = 30.0  # degrees from 0 or 180, within which a bond between flat groups counts as planar
STAGGERED = 25.0  # degrees from a staggered angle
CHAIR = 35.0  # degrees of pucker, above which a six-ring is a chair


def _angle(degrees: float) -> str:
    return f"{5 * round(degrees / 5):+d}°"


def _of_bond(molecule: Molecule, motion: Motion, degrees: float) -> str:
    j, k = motion.variable.atoms[1:3]
    if molecule.graph.degree[j] == molecule.graph.degree[k] == 4:
        staggered = {"anti": 180, "gauche+": 60, "gauche-": -60}
        near = (name for name, angle in staggered.items() if abs((degrees - angle + 180) % 360 - 180) < STAGGERED)
        return next(near, _angle(degrees))
    if max(molecule.graph.degree[j], molecule.graph.degree[k]) < 4 and abs(abs(degrees) - 90) > 90 - PLANAR:
        return "s-cis" if abs(degrees) < 90 else "s-trans"
    return _angle(degrees)


def _of_axis(molecule: Molecule, motion: Motion, frame: Array, core_is_chiral: bool) -> str | None:
    """P or M, by the sign of the torsion between the senior branches at the two ends."""
    j, k = motion.variable.atoms[1:3]
    first, last = senior_branch(molecule, j, k), senior_branch(molecule, k, j)
    if first is None or last is None or not core_is_chiral:
        return None
    return "P" if dihedral(frame, (first, j, k, last)) > 0 else "M"


def _substituent(molecule: Molecule, ring: tuple[int, ...]) -> tuple[int, int] | None:
    """The place in the ring and the first atom of the largest group on a tetrahedral carbon, if it has no like twin."""
    groups = []
    for place, atom in enumerate(ring):
        outer = [other for other in molecule.graph[atom] if other not in ring]
        if molecule.numbers[atom] == CARBON and len(outer) == 2:
            sizes = [sum(molecule.numbers[a] for a in beyond(molecule.graph, atom, other)) for other in outer]
            if sizes[0] != sizes[1] and max(sizes) > HYDROGEN:
                groups.append((max(sizes), -place, outer[int(np.argmax(sizes))]))
    return (-max(groups)[1], max(groups)[2]) if groups else None


def _of_ring(molecule: Molecule, pucker: Pucker, degrees: float, frame: Array) -> str:
    ring, sign = tuple(pucker.atoms), "+" if degrees > 0 else "-"
    if tuple(pucker.pattern) != (1, -1) * 3:
        return f"pucker{sign}" if abs(degrees) > 10 else "pucker 0"
    if abs(degrees) < CHAIR:
        return "twist-boat"
    if (found := _substituent(molecule, ring)) is None:
        return f"chair{sign}"
    place, atom = found
    along_the_ring = dihedral(frame, (ring[place - 2], ring[place - 1], ring[place], atom))
    return "equatorial" if abs(along_the_ring) > np.radians(120) else "axial"


def well_name(molecule: Molecule, motion: Motion, bottom: float, frame: Array, core_is_chiral: bool) -> str:
    """`frame` lies in the well. A core is chiral if it holds no planar form."""
    degrees = float(np.degrees(bottom))
    if isinstance(motion.variable, Pucker):
        return _of_ring(molecule, motion.variable, degrees, frame)
    if motion.kind is Kind.INVERSION:
        return "pyramid+" if degrees > 0 else "pyramid-"
    if motion.kind is Kind.AMIDE:
        return "cis" if abs(degrees) < 90 else "trans"
    helicity = _of_axis(molecule, motion, frame, core_is_chiral) if motion.kind is Kind.AXIS else None
    return helicity or _of_bond(molecule, motion, degrees)


def distinct(names: list[str], bottoms: list[float]) -> list[str]:
    """The names, with their angles added to those that occur twice."""
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} {_angle(np.degrees(b))}" for name, b in zip(names, bottoms, strict=True)
    ]
