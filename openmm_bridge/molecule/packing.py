"""Putting solvent molecules where a box has room for them. Lengths are in nm. Dynamics must then ease the strain."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.graph import nearest_image

TRIALS = 8000  # points in a cubic nm, among which places are chosen
SHORTLIST = 0.01  # of those
HEAVY_RADIUS, HYDROGEN_RADIUS = 0.16, 0.10
WIDEST_GAP = 0.6  # a point further than this from every atom is as good as any
OVERLAP = 0.06  # by which two atoms may be closer than their radii allow, before one gives way


def radii_of(numbers: Sequence[int]) -> Array:
    """From atomic numbers. A virtual site counts as a hydrogen."""
    return np.where(np.array(numbers) > 1, HEAVY_RADIUS, HYDROGEN_RADIUS)


def gaps(points: Array, x: Array, radii: Array, box: Array) -> Array:
    """From each point to the surface of the nearest atom, in any image."""
    images = (np.array(list(np.ndindex(3, 3, 3))) - 1) @ box
    points, x = (nearest_image(each, box) for each in (points, x))
    found, reach = np.full(len(points), WIDEST_GAP), np.abs(points).max(0) + WIDEST_GAP
    for radius in np.unique(radii):
        copies = (x[radii == radius, None] + images).reshape(-1, 3)
        tree = KDTree(copies[(np.abs(copies) < reach + radius).all(1)], balanced_tree=False)
        found = np.minimum(found, tree.query(points, distance_upper_bound=WIDEST_GAP + radius)[0] - radius)
    return found


def trial_points(box: Array) -> Array:
    """The same for every call. They are random, since those of a grid would tie."""
    return np.random.default_rng(0).random((round(TRIALS * np.linalg.det(box)), 3)) @ box


def cavities(count: int, x: Array, radii: Array, box: Array) -> Array:
    """Places for so many heavy atoms among those at x: each in turn as far from all others as can be."""
    points = trial_points(box)
    room, places = gaps(points, x, radii, box), np.empty((count, 3))
    to_cell = np.linalg.inv(box)
    tree, reach = KDTree(points @ to_cell % 1, boxsize=1, balanced_tree=False), np.linalg.norm(to_cell, 2)
    roomy, least = np.arange(0), np.inf
    for index in range(count):
        roomy = roomy[room[roomy] >= least]
        if not len(roomy):  # room only shrinks, so the best point is among those that were best a while ago
            least = np.quantile(room, 1 - SHORTLIST)
            roomy = np.flatnonzero(room >= least)
        best = roomy[room[roomy].argmax()]
        places[index] = points[best]
        near = tree.query_ball_point(tree.data[best], reach * (room[best] + HEAVY_RADIUS))
        distances = np.linalg.norm(nearest_image(points[near] - points[best], box), axis=1)
        room[near] = np.minimum(room[near], distances - HEAVY_RADIUS)
    return places


def superposed(x: Array, onto: Array) -> Array:
    """x, turned and moved to lie nearest to `onto`."""
    centred = x - x.mean(0)
    left, _, right = np.linalg.svd(centred.T @ (onto - onto.mean(0)))
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return centred @ left @ right + onto.mean(0)


def making_room(x: Array, radii: Array, solvent: Sequence[Sequence[int]], box: Array) -> Array:
    """x, with each of the `solvent` molecules that overlaps any other atom moved to a cavity."""
    x, fixed, staying = x.copy(), np.ones(len(x), bool), np.ones(len(x), bool)
    fixed[np.concatenate(solvent)] = False
    overlapping = (radii == HEAVY_RADIUS) & (gaps(x, x[fixed], radii[fixed], box) < HEAVY_RADIUS - OVERLAP)
    moving = [list(atoms) for atoms in solvent if overlapping[list(atoms)].any()]
    if not moving:
        return x
    for atoms in moving:
        staying[atoms] = False
    for atoms, place in zip(moving, cavities(len(moving), x[staying], radii[staying], box), strict=True):
        x[atoms] += place - np.average(x[atoms], axis=0, weights=radii[atoms] == HEAVY_RADIUS)
    return x
