"""Where the channels of a transition cross its barrier. None stands for one channel that is not known."""

from dataclasses import asdict, dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.store import Record, nest, part


@dataclass(frozen=True)
class Gates:
    """The shares of the flux are shaped (channel,), and the rest (channel, variable)."""

    shares: Array
    centres: Array
    widths: Array
    travels: Array  # by how much each variable changes along a path, with every turn counted
    astray: Array  # the part of each share that passes nearest to this gate, but not through it


def shares_of(gates: Gates | None) -> Array:
    return np.ones(1) if gates is None else gates.shares


def gates_record(gates: Gates | None) -> Record:
    return {} if gates is None else nest("gates", asdict(gates))


def gates_in(record: Record) -> Gates | None:
    return Gates(**arrays) if (arrays := part("gates", record)) else None
