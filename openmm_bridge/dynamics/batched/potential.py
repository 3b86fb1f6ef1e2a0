"""The whole potential of a block of replicas, and its Coulomb and Lennard-Jones terms.

Here and in the other terms, a long calculation is split into several short loops. A processor overlaps the turns of
a loop only while they fit in its scheduler, so this is faster in spite of the stores.
"""

import numpy as np

from openmm_bridge.dynamics.batched.bonded import add_bonded, bonded_rows
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import Lanes, Rows, Vectors, dot, lanes, rsqrt, vector
from openmm_bridge.dynamics.batched.model import ForceTables, Nonbonded
from openmm_bridge.dynamics.batched.solvent import add_solvent, solvent_rows


def potential_rows(model: ForceTables) -> int:
    """The rows of workspace that `evaluate` needs."""
    longest = int(np.diff(model.nonbonded.starts).max())
    return max(longest, bonded_rows(model.bonded), solvent_rows(model.solvent))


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


@inlined
def evaluate(model: ForceTables, x: Vectors, force: Vectors, work: Rows, with_energy: bool) -> Lanes:
    """Set `force`. The result is the energy if `with_energy`, and otherwise means nothing."""
    energy = _set_nonbonded(model.nonbonded, x, force, work, with_energy)
    if len(model.solvent.spheres):
        energy += add_solvent(model.solvent, x, force, work)
    return energy + add_bonded(model.bonded, x, force, work, with_energy)
