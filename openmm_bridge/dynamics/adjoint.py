"""The backward sweep through LangevinMiddle steps, for an engine that offers only forces.

With r the constrained vectors, G is the Jacobian of ½|r|². A step changes v by M⁻¹Gᵀμ and x by M⁻¹Gᵀλ.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.langevin import PROBE, Bath


class _Constraints:
    """The constraints of a batch of replicas, as one block-diagonal sparse problem."""

    def __init__(self, pairs: Array, inverse_masses: Array, replicas: int) -> None:
        from scipy import sparse

        atoms = len(inverse_masses)
        ends = (pairs + atoms * np.arange(replicas)[:, None, None]).ravel()
        entries = np.tile([-1.0, 1.0], len(ends) // 2), (np.arange(len(ends)) // 2, ends)
        self._differences = sparse.csr_array(entries, shape=(len(ends) // 2, atoms * replicas))
        self._pushes = (self._differences.T * np.tile(inverse_masses, (replicas, 1))).tocsr()
        self._couplings, self._shape = (self._differences @ self._pushes).tocoo(), (replicas, atoms, 3)

    def differences(self, u: Array) -> Array:
        return self._differences @ u.reshape(-1, 3)

    def push(self, multipliers: Array, r: Array) -> Array:
        """M⁻¹ G(r)ᵀ multipliers."""
        return (self._pushes @ (multipliers[:, None] * r)).reshape(self._shape)

    def projector(self, left: Array, right: Array) -> Callable[[Array], Array]:
        """The function from u to the μ with G(left) (u + M⁻¹ G(right)ᵀ μ) = 0."""
        from scipy.sparse.linalg import splu

        matrix = self._couplings.copy()
        matrix.data *= (left[matrix.row] * right[matrix.col]).sum(axis=1)
        factors = splu(matrix.tocsc(), permc_spec="NATURAL")
        return lambda u: -factors.solve((left * self.differences(u)).sum(axis=1))


def sweep_back(
    path: Sequence[tuple[Array, Array]],
    qx: Array,
    qv: Array,
    forces: Callable[[Array], Array],
    inverse_masses: Array,
    pairs: Array,
    bath: Bath,
) -> tuple[Array, Array]:
    """Carry costates from the last (x, v) of `path`, which holds every step, to the first.

    `pairs` are the constrained atoms. Massless particles do not move by themselves, and carry no costate.
    """
    dt, replicas = bath.timestep, len(qx)
    constraints = _Constraints(pairs, inverse_masses, replicas) if len(pairs) else None
    ux, uv = inverse_masses * qx, inverse_masses * qv  # these are projected just as velocities are
    for (next_x, next_v), (x, v) in pairwise(reversed(path)):
        if constraints:
            r, next_r = constraints.differences(x), constraints.differences(next_x)
            ux = ux + constraints.push(constraints.projector(r, next_r)(ux + uv / dt), next_r)
            moved = constraints.differences(ux + uv / dt)
        uv = bath.damping * (uv + dt / 2 * ux) + dt / 2 * ux
        if constraints:
            multipliers_of = constraints.projector(r, r)
            adjoint = multipliers_of(uv)
            uv = uv + constraints.push(adjoint, r)

        norm = np.maximum(np.sqrt((uv * uv).sum(axis=(1, 2), keepdims=True)), 1e-100)
        probe = PROBE / norm * uv
        ahead, behind = forces(np.concatenate([x + probe, x - probe])).reshape(2, *x.shape)
        ux = ux + dt / (2 * PROBE) * norm * inverse_masses * (ahead - behind)

        if constraints:  # both corrections turn with x; their multipliers follow from the two ends of the step
            kicked = v + dt * inverse_masses * (ahead + behind) / 2
            mu = multipliers_of(kicked)
            projected = kicked + constraints.push(mu, r)
            lam = -multipliers_of(2 * (next_x - x) - dt * (projected + next_v))
            ux += constraints.push(lam, moved) + constraints.push(mu, constraints.differences(uv))
            ux += constraints.push(adjoint, constraints.differences(projected))
    masses = np.divide(1, inverse_masses, out=np.zeros(inverse_masses.shape), where=inverse_masses > 0)
    return masses * ux, masses * uv
