"""The whole potential of a block of replicas, and its Coulomb and Lennard-Jones terms.

Here and in the other terms, a long calculation is split into several short loops. A processor overlaps the turns of
a loop only while they fit in its scheduler, so this is faster in spite of the stores.
"""

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.bonded import add_bonded, bonded_rows
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.custom import add_custom, custom_rows
from openmm_bridge.dynamics.batched.lanes import Lanes, Rows, Vectors, dot, lanes, rsqrt, vector
from openmm_bridge.dynamics.batched.model import ForceTables, Nonbonded
from openmm_bridge.dynamics.batched.periodic import add_periodic
from openmm_bridge.dynamics.batched.solvent import add_solvent, solvent_rows
from openmm_bridge.dynamics.batched.waves import wave_rows


def potential_rows(model: ForceTables) -> int:
    """The rows of workspace that `evaluate` needs."""
    longest = int(np.diff(model.nonbonded.starts).max())
    waves = wave_rows(model.periodic.waves) if model.periodic else 0
    return max(longest, bonded_rows(model.bonded), solvent_rows(model.solvent), custom_rows(model.custom), waves)


@routine
def _set_nonbonded(nonbonded: Nonbonded, x: Vectors, force: Vectors, inverses: Rows, with_energy: bool) -> Lanes:
    energy = lanes(0.0)
    # An atom's partners have higher numbers, so going down lets each atom's force be set before any is added to it.
    for i in range(len(nonbonded.starts) - 2, -1, -1):
        here, total, subtotal = x[i], vector(0.0), lanes(0.0)
        start, stop = nonbonded.starts[i], nonbonded.starts[i + 1]
        for index in range(start, stop):
            d = here - x[nonbonded.pairs[index].other]
            inverses[index - start] = rsqrt(dot(d, d))
        for index in range(start, stop):
            pair, inverse = nonbonded.pairs[index], inverses[index - start]
            square = inverse * inverse
            sixth = square * square * square
            coulomb = pair.coulomb * inverse
            push = (here - x[pair.other]) * (((pair.repulsion * sixth - pair.dispersion) * sixth + coulomb) * square)
            total += push
            force[pair.other] -= push
            if with_energy:
                subtotal += (pair.repulsion * sixth * 0.5 - pair.dispersion) * sixth * (1 / 6) + coulomb
        force[i] = total
        energy += subtotal
    return energy


@routine
def place_sites(sites: Array, x: Vectors) -> None:
    """Put each virtual site in its place. The weights add up to one, and differences keep their digits."""
    for row in sites:
        first = x[row.first]
        x[row.site] = first + ((x[row.second] - first) * row.second_weight + (x[row.third] - first) * row.third_weight)


@routine
def _share_site_forces(sites: Array, force: Vectors) -> None:
    for row in sites:
        push, force[row.site] = force[row.site], vector(0.0)
        force[row.first] += push * row.first_weight
        force[row.second] += push * row.second_weight
        force[row.third] += push * row.third_weight


@inlined
def evaluate(model: ForceTables, x: Vectors, force: Vectors, work: Rows, with_energy: bool) -> Lanes:
    """Place the virtual sites and set `force`. The result is the energy if `with_energy`, or else means nothing."""
    place_sites(model.sites, x)
    energy = _set_nonbonded(model.nonbonded, x, force, work, with_energy)
    if len(model.solvent.spheres):
        energy += add_solvent(model.solvent, x, force, work)
    energy += add_bonded(model.bonded, x, force, work, with_energy)
    if len(model.custom.groups):
        energy += add_custom(model.custom, x, force, work)
    energy += add_periodic(model.periodic, x, force, work, with_energy)
    _share_site_forces(model.sites, force)
    return energy
