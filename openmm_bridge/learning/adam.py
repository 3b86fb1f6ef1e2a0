"""Adam on one flat vector. For networks this small, torch's own optimisers spend more on bookkeeping than on sums."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

EPSILON = 1e-8
QUINTIC = 3.4445, -4.775, 2.0315  # the map s → a s + b s³ + c s⁵ draws singular values toward one (Jordan et al. 2024)
QUINTIC_ROUNDS = 4
NARROW = 4  # rows or columns. A matrix with no more is a layer of outputs


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Round this thread's tiniest numbers to zero. Saturated units make them, and each takes far longer."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with its singular values brought near one, apart from the very small."""
    (a, b, c), x = QUINTIC, matrix / (matrix.norm() + EPSILON)
    for _ in range(QUINTIC_ROUNDS):
        square = x.T @ x
        x = torch.addmm(x, x, torch.addmm(square, square, square, beta=b, alpha=c), beta=a)
    return x


class Adam:
    """Takes over a network's parameters, which become views of its `vector`.

    With a `matrix_rate`, each hidden layer's weights move by so many learning rates along their orthogonalised mean
    gradient, as in Muon. That learns the faint directions as fast as the strong ones.
    """

    def __init__(
        self, network: torch.nn.Module, decays: tuple[float, float] = (0.9, 0.999), matrix_rate: float = 0.0
    ) -> None:
        self.parameters, self.decays, self.matrix_rate, self.steps = list(network.parameters()), decays, matrix_rate, 0
        self.vector = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self.vector, self.parameters)
        self.mean, self.square = torch.zeros_like(self.vector), torch.zeros_like(self.vector)

    def gradient(self, loss: torch.Tensor) -> torch.Tensor:
        slopes = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([slope.reshape(-1) for slope in slopes]).detach()

    def step(self, gradient: torch.Tensor, learning_rate: float) -> None:
        (first, second), self.steps = self.decays, self.steps + 1
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.square(), 1 - second)
        size = (self.square.sqrt() / math.sqrt(1 - second**self.steps)).add_(EPSILON)
        direction = self.mean / size.mul_(1 - first**self.steps)
        if self.matrix_rate:
            for mean, own in zip(self._shaped(self.mean), self._shaped(direction), strict=True):
                if mean.ndim == 2 and min(mean.shape) > NARROW:
                    torch.mul(orthogonalised(mean), self.matrix_rate, out=own)
        self.vector.add_(direction, alpha=-learning_rate)

    def _shaped(self, vector: torch.Tensor) -> list[torch.Tensor]:
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view_as(parameter) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    def moments(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Views of the mean and the mean square of each parameter's gradient."""
        sizes = [parameter.numel() for parameter in self.parameters]
        return list(zip(self.mean.split(sizes), self.square.split(sizes), strict=True))
