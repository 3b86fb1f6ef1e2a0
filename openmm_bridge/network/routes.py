"""The routes that carry the flux from one state to another, by transition-path theory."""

from dataclasses import dataclass
from decimal import Decimal, localcontext

import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.network.markov import solve

DIGITS = 80  # committors on the two sides of a fast edge agree to as many digits as the rates span
LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Route:
    states: tuple[str, ...]
    share: float  # of the net flux


def net_flux(flux: Array, source: Array, target: Array) -> Array:
    """Fᵢⱼ (qⱼ − qᵢ) where that is positive, as a share of all that leaves `source`. q is the committor."""
    with localcontext(prec=DIGITS):
        exact = np.vectorize(Decimal)(flux)
        boundary = np.vectorize(Decimal)(target.astype(float))
        committors = solve(exact[None], 0 * exact[:1], source | target, boundary)[0]
        net = (exact * (committors - committors[:, None])).astype(float).clip(0)
    return net / net[source].sum()


def routes(flux: Array, source: int, target: int, names: list[str]) -> list[Route]:
    """The widest route, then the widest in what that one leaves, and so on."""
    states = np.arange(len(flux))
    left, found = net_flux(flux, states == source, states == target), []
    while True:
        for width in np.unique(left[left >= LEAST_SHARE])[::-1]:
            graph = nx.from_numpy_array(left >= width, create_using=nx.DiGraph)
            if nx.has_path(graph, source, target):
                way = nx.shortest_path(graph, source, target)
                left[way[:-1], way[1:]] -= width
                found.append(Route(tuple(names[state] for state in way), float(width)))
                break
        else:
            return found
