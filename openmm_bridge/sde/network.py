"""The learned part of a bridge's control."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.model import Noise
from openmm_bridge.sde.settings import Settings


class ControlNetwork(torch.nn.Module):
    """A correction to the guide, in units of the noise. It starts at zero.

    The vector form returns a free vector plus a learned multiple of each coordinate's drift: a bridge follows the
    drift downhill and reverses it uphill, so the multiple is far smoother than the control. The gradient form
    returns σᵀ∇V for a scalar V.
    """

    center: Tensor
    length: Tensor  # how far paths range, by coordinate
    strength: Tensor  # the expected size of the output
    anchor: Tensor
    reach: Tensor  # how far the noise carries a path over the horizon

    def __init__(self, bridge: Bridge, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__()
        d, self.horizon, self.gradient_form = bridge.sde.dimension, bridge.horizon, settings.form == "gradient"
        self.settings = settings
        sizes = [2 * d + 3] + [settings.width] * settings.depth
        self.weights = torch.nn.ParameterList(
            torch.tensor(rng.standard_normal((before, after)) * math.sqrt(2 / before), dtype=torch.float32)
            for before, after in pairwise(sizes)
        )
        self.biases = torch.nn.ParameterList(
            torch.tensor(rng.uniform(-1, 1, size), dtype=torch.float32) for size in sizes[1:]
        )
        outputs = 1 if self.gradient_form else 2 * d
        self.readout = torch.nn.Parameter(torch.zeros(settings.width, outputs))
        self.offset = torch.nn.Parameter(torch.zeros(outputs))
        self.layers = list(zip(self.weights, self.biases, strict=True))  # indexing a ParameterList is slow
        reach = bridge.end_noise.spreads[0] * math.sqrt(bridge.horizon)
        scales = {"center": bridge.anchor, "length": reach, "anchor": bridge.anchor, "reach": reach}
        for name, value in (scales | {"strength": torch.tensor(bridge.horizon**-0.5)}).items():
            self.register_buffer(name, value.clone().double())

    def inputs(self, t: Tensor, x: Tensor) -> Tensor:
        """Time and place on the scale of the whole bridge, and on that of its last moments."""
        left = 1 - t / self.horizon
        root = left.sqrt()
        near = torch.asinh((x - self.anchor) / (self.reach * root)) * 0.5
        return torch.cat(
            [3 * left - 1.5, 3 * root - 2, 0.02 / (left + 0.01), (x - self.center) / self.length, near], 1
        ).float()

    def features(self, inputs: Tensor) -> Tensor:
        hidden = inputs
        for weight, bias in self.layers:
            hidden = torch.nn.functional.silu(torch.addmm(bias, hidden, weight))
        return hidden

    def forward(self, t: Tensor, x: Tensor, pull: Tensor, noise: Noise) -> Tensor:
        """`pull` is σ⁻¹b."""
        if not self.gradient_form:
            free, multiple = self._output(t, x).double().chunk(2, dim=1)
            return torch.addcmul(self.strength * free, multiple, pull)
        differentiable = torch.is_grad_enabled()
        with torch.enable_grad():
            x = x if x.requires_grad else x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self._output(t, x).sum(), x, create_graph=differentiable)
        unit = self.strength * math.sqrt(self.horizon) * (self.length / self.reach).mean()
        return noise.transposed.times(unit * slope)

    def _output(self, t: Tensor, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, self.features(self.inputs(t, x)), self.readout, alpha=0.25)
