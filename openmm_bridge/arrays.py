"""Array types and seeding shared by every layer."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Return the random stream of one piece of work, independent of every other and of the order they run in."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices)))
