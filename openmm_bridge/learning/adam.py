"""Adam on one flat vector. For networks this small, torch's own optimisers spend more on bookkeeping than on sums."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

EPSILON = 1e-8


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Round this thread's tiniest numbers to zero. Saturated units make them, and each takes far longer."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Adam:
    """Takes over a network's parameters, which become views of its `vector`."""

    def __init__(self, network: torch.nn.Module, decays: tuple[float, float] = (0.9, 0.999)) -> None:
        self.parameters, self.decays, self.steps = list(network.parameters()), decays, 0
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
        self.vector.addcdiv_(self.mean, size, value=-learning_rate / (1 - first**self.steps))

    def moments(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Views of the mean and the mean square of each parameter's gradient."""
        sizes = [parameter.numel() for parameter in self.parameters]
        return list(zip(self.mean.split(sizes), self.square.split(sizes), strict=True))
