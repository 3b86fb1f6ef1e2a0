"""The networks over collective variables."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.arrays import Array

DEPTH = 3  # hidden layers of a value network
TAG = 2.0  # the input that names a channel
MOMENTUM = 0.3  # scales the input: driven momenta reach several times their thermal size


class _BlankLinear(torch.nn.Linear):
    def reset_parameters(self) -> None:
        """Draw nothing from torch's own generator."""


def perceptron(sizes: list[int], rng: np.random.Generator) -> torch.nn.Sequential:
    """SiLU layers, drawn from `rng` alone, whose output starts at zero."""
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layer = _BlankLinear(inputs, outputs)
        with torch.no_grad():
            layer.weight.copy_(torch.as_tensor(rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs))))
            layer.bias.copy_(torch.as_tensor(rng.normal(0, 0.3, outputs)))
        layers += [layer, torch.nn.SiLU()]
    for parameter in layers[-2].parameters():
        torch.nn.init.zeros_(parameter)
    return torch.nn.Sequential(*layers[:-1])


class Features(torch.nn.Module):
    """Two inputs for each variable: the sine and cosine of a periodic one, or another's scaled offset and its sine."""

    centres: Tensor
    rates: Tensor
    periodic: Tensor

    def __init__(self, periods: Array, centres: Array, lengths: Array) -> None:
        super().__init__()
        for name, value in {"centres": centres, "rates": 1 / lengths, "periodic": periods > 0}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def forward(self, values: Tensor) -> Tensor:
        phase = (values - self.centres) * self.rates
        return torch.cat([phase.sin(), torch.lerp(phase, phase.cos(), self.periodic)], -1)

    def pull_back(self, values: Tensor, gradient: Tensor) -> Tensor:
        """Turn a gradient with respect to the features into one with respect to the variables."""
        phase = (values - self.centres) * self.rates
        first, second = gradient.chunk(2, -1)
        return self.rates * (first * phase.cos() + second * (1 - self.periodic * (1 + phase.sin())))


class ValueNetwork(torch.nn.Module):
    """V(time left, channel, variables, momenta) ≈ log of the chance to arrive. The control is its gradient.

    Training adapts `penalty`, the slope of the terminal penalty, and `straying`, each channel's charge for missing its
    gate, in penalties per ps. `scale` is V's size in nats.
    """

    penalty: Tensor
    straying: Tensor
    scale: Tensor
    clock_rates: Tensor
    tags: Tensor  # the inputs that name each channel

    def __init__(
        self, features: Features, horizon: float, width: int, rng: np.random.Generator, channels: int = 1
    ) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("clock_rates", torch.tensor([-1.0, -4.0, -16.0]) / horizon)
        self.register_buffer("penalty", torch.tensor(1.0))
        self.register_buffer("straying", torch.ones(channels))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("tags", TAG * torch.eye(channels)[:, : channels * (channels > 1)], persistent=False)
        self.layers = perceptron([3 + self.tags.shape[1] + 3 * len(features.centres), *[width] * DEPTH, 1], rng)

    def _inputs(self, left: Tensor, channels: Tensor, values: Tensor, momenta: Tensor) -> Tensor:
        clocks = 2 * (left[:, None] * self.clock_rates).exp() - 1
        return torch.cat([clocks, self.tags[channels], self.features(values), MOMENTUM * momenta], 1)

    def forward(self, left: Tensor, channels: Tensor, values: Tensor, momenta: Tensor) -> Tensor:
        return self.scale * self.layers[-1](self.hidden(left, channels, values, momenta))[:, 0]

    def hidden(self, left: Tensor, channels: Tensor, values: Tensor, momenta: Tensor) -> Tensor:
        """The last hidden layer, in which V is linear."""
        return self.layers[:-1](self._inputs(left, channels, values, momenta))

    def gradient(self, left: Tensor, channels: Tensor, values: Tensor, momenta: Tensor) -> tuple[Tensor, Tensor]:
        """∂V/∂variables and ∂V/∂momenta. Written out, it costs half of what autograd's double pass does."""
        *hidden, last = (layer for layer in self.layers if isinstance(layer, torch.nn.Linear))
        signal, slopes = self._inputs(left, channels, values, momenta), []
        for layer in hidden:
            signal = torch.nn.functional.linear(signal, layer.weight, layer.bias)
            gate = signal.sigmoid()
            signal = signal * gate
            slopes.append(torch.addcmul(gate, signal, 1 - gate))
        back = self.scale * last.weight
        for layer, slope in zip(reversed(hidden), reversed(slopes), strict=True):
            back = (back * slope) @ layer.weight
        count = values.shape[1]
        return self.features.pull_back(values, back[:, -3 * count : -count]), MOMENTUM * back[:, -count:]
