"""A stochastic differential equation dX = b(t, X) dt + σ(t, X) dB, and linear algebra with its σ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from openmm_bridge.errors import BridgeError, InputError

Coefficient = Callable[[Tensor, Tensor], Any]
SMALLEST_SINGULAR_VALUE = 1e-10  # relative to the largest


@dataclass(frozen=True)
class Noise:
    """σ at a batch of states: diagonals shaped (row, dimension), or matrices shaped (row, dimension, dimension).

    One row may stand for all. Where σ is singular, `solve` gives values that are not finite, and does not raise.
    """

    sigma: Tensor

    @property
    def diagonal(self) -> bool:
        return self.sigma.ndim == 2

    @property
    def transposed(self) -> "Noise":
        return self if self.diagonal else Noise(self.sigma.mT)

    @property
    def spreads(self) -> Tensor:
        """Each coordinate's standard deviation after unit time."""
        return self.sigma.abs() if self.diagonal else self.sigma.norm(dim=-1)

    @property
    def log_determinant(self) -> Tensor:
        return self.sigma.abs().log().sum(-1) if self.diagonal else torch.linalg.slogdet(self.sigma)[1]

    def times(self, vectors: Tensor) -> Tensor:
        return self.sigma * vectors if self.diagonal else (self.sigma @ vectors[..., None])[..., 0]

    def solve(self, vectors: Tensor) -> Tensor:
        if self.diagonal:
            return vectors / self.sigma
        return Noise(torch.linalg.inv_ex(self.sigma).inverse).times(vectors)


class Sde:
    """An Itô equation in `dimension` coordinates.

    `drift(t, x)` and `diffusion(t, x)` are torch functions of float64 tensors, t shaped (path, 1) and x shaped
    (path, dimension), that treat each path on its own. The drift is shaped like x. The diffusion is a scalar, a
    diagonal or a square matrix, for all paths or for each; a constant may be given in place of the function.
    """

    def __init__(self, drift: Coefficient, diffusion: Any, dimension: int) -> None:
        if not isinstance(dimension, int) or dimension < 1:
            raise InputError(f"dimension must be a positive integer, not {dimension!r}.")
        if not callable(drift):
            raise InputError("drift must be a function of t and x.")
        self.drift, self.diffusion, self.dimension = drift, diffusion, dimension

    def coefficients(self, t: Tensor, x: Tensor) -> tuple[Tensor, Noise]:
        """b and σ at a batch of states. `check` must have seen one state first."""
        sigma = self._diffusion(t, x).reshape(self._layout)
        return self.drift(t, x).double(), Noise(sigma.expand(-1, *[self.dimension] * (sigma.ndim - 1)))

    def check(self, time: float, point: Tensor, place: str) -> None:
        """Raise InputError unless b and σ are well shaped, finite and elliptic at `point`, and note σ's layout."""
        d = self.dimension
        n = d + 2  # unlike the dimension and 1, so that every layout of σ has a shape of its own
        t, x = torch.full((n, 1), time, dtype=torch.float64), point.repeat(n, 1).requires_grad_()
        with torch.enable_grad():
            drift, sigma = _called("drift", self.drift, t, x), _called("diffusion", self._diffusion, t, x)
        if not isinstance(drift, Tensor) or drift.shape != x.shape:
            found = f"shape {tuple(drift.shape)}" if isinstance(drift, Tensor) else f"a {type(drift).__name__}"
            raise InputError(f"The drift must be a tensor shaped like x: for x of shape {(n, d)} it returned {found}.")
        layouts: dict[tuple[int, ...], list[int]] = {(): [1, 1], (1,): [1, 1], (n,): [-1, 1], (n, 1): [-1, 1]}
        layouts |= {(d,): [1, d], (1, d): [1, d], (n, d): [-1, d], (d, d): [1, d, d], (n, d, d): [-1, d, d]}
        if tuple(sigma.shape) not in layouts:
            raise InputError(
                f"The diffusion must be a scalar, a diagonal of length {d} or a {d}×{d} matrix, for all paths or for "
                f"each: for x of shape {(n, d)} it has shape {tuple(sigma.shape)}."
            )
        self._layout = layouts[tuple(sigma.shape)]
        for name, value in (("drift", drift), ("diffusion", sigma)):
            if not value.isfinite().all():
                raise InputError(f"The {name} is not finite at {place}.")
        noise = self.coefficients(t, x.detach())[1]
        values = noise.sigma[0].abs() if noise.diagonal else torch.linalg.svdvals(noise.sigma[0])
        if values.min() <= (0 if noise.diagonal else SMALLEST_SINGULAR_VALUE * values.max()):
            raise InputError(f"The diffusion is singular at {place}: a bridge needs noise in every direction.")

    def stiffness(self, t: Tensor, x: Tensor, nudges: Tensor) -> Tensor:
        """The drift's fastest rate at each state, by power iteration on finite differences that start at `nudges`."""
        with torch.no_grad():
            drift, size = self.drift(t, x), nudges.norm(dim=1, keepdim=True)
            for _ in range(4):
                nudges = size * torch.nn.functional.normalize(nudges, eps=1e-300)
                nudges = (self.drift(t, x + nudges) - drift).double().nan_to_num(0.0, 0.0, 0.0)
            return nudges.norm(dim=1) / size[:, 0]

    def _diffusion(self, t: Tensor, x: Tensor) -> Tensor:
        value = self.diffusion(t, x) if callable(self.diffusion) else self.diffusion
        return torch.as_tensor(value, dtype=torch.float64)


def _called(name: str, function: Coefficient, t: Tensor, x: Tensor) -> Any:
    try:
        return function(t, x)
    except BridgeError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The {name} failed on float64 tensors t of shape {tuple(t.shape)} and x of shape {tuple(x.shape)}: {error}"
        ) from error
