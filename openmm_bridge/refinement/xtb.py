"""GFN2-xTB through tblite, in atomic units. It is not safe in threads, so worker processes call this."""

import numpy as np

from openmm_bridge.arrays import Array


def single_point(numbers: Array, charge: int, unpaired: int, positions: Array) -> tuple[float, Array]:
    """The energy and its gradient."""
    from tblite.interface import Calculator

    calculator = Calculator("GFN2-xTB", numbers, positions, charge, unpaired)
    calculator.set("verbosity", 0)
    try:
        result = calculator.singlepoint()
    except RuntimeError as error:  # as a plain one, which any process can read
        raise RuntimeError(str(error)) from None
    return float(result.get("energy")), np.array(result.get("gradient"))
