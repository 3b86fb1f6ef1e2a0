"""Plain dynamics of replicas that each run until they have got somewhere. Those that go on fill the engine's lanes."""

from collections.abc import Iterator

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.langevin import Segment
from openmm_bridge.errors import UnstableDynamicsError
from openmm_bridge.molecular_system import MolecularSystem

CHUNK_ATOMS = 100_000  # in all frames of one call of the engine
FEW_BLOWN, MOST_BLOWN = 16, 0.1  # replicas, and their share. With more than both, the time step itself is too long


class Ongoing:
    """Iterate for the segments of the replicas `live`, which begin after `elapsed` frames. Call `stop` after each.

    Heat and a bias can leave a replica too strained for the time step. It is then marked `blown`, and goes no further.
    """

    def __init__(self, system: MolecularSystem, x: Array, v: Array, rng: np.random.Generator, max_frames: int) -> None:
        self._system, self._x, self._v, self._rng, self._max_frames = system, x, v, rng, max_frames
        self.live, self.elapsed, self.blown = np.arange(len(x)), 0, np.zeros(len(x), bool)

    def stop(self, done: Array) -> None:
        """Let the live replicas that are marked go."""
        self.live, self._x, self._v = self.live[~done], self._x[~done], self._v[~done]

    def _drop_blown(self, error: UnstableDynamicsError) -> None:
        engine = self._system.engine
        faulty = error.replicas or [
            (engine.energies(self._x) + 0.5 * np.square(self._v).sum(2) @ engine.masses).argmax()
        ]
        self.blown[self.live[faulty]] = True
        if self.blown.sum() > max(FEW_BLOWN, MOST_BLOWN * len(self.blown) * bool(error.replicas)):
            raise error
        self.stop(self.blown[self.live])

    def __iter__(self) -> Iterator[Segment]:
        while len(self.live) and self.elapsed < self._max_frames:
            # Few replicas run long. Longer calls save overhead on those, and waste at most a quarter of their time.
            fitting = max(CHUNK_ATOMS // self._x[..., 0].size, 1)
            frames = min(fitting, 2 + self.elapsed // 4, self._max_frames - self.elapsed)
            try:
                segment = self._system.engine.advance(
                    self._x, self._v, self._rng, self._system.frame_steps, frames=frames
                )
            except UnstableDynamicsError as error:
                self._drop_blown(error)
                continue
            self._x, self._v = segment.x[-1], segment.v[-1]
            yield segment
            self.elapsed += frames
