"""Learn the bridge of a rotating flow with state-dependent noise, and take exact answers from its weights."""

import torch

from openmm_bridge import sde


def drift(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Circle the origin, drawn to the unit circle."""
    turned = torch.stack([-x[:, 1], x[:, 0]], dim=1)
    return 2 * x * (1 - x.square().sum(dim=1, keepdim=True)) + turned


def diffusion(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return 0.3 * torch.sqrt(1 + x**2)


# A quarter turn against the flow.
bridge = sde.Bridge(sde.Sde(drift, diffusion, dimension=2), start=[1, 0], target=[0, -1], horizon=1.0, steps=100)
control = sde.train(bridge, sde.Settings(rounds=25), seed=1)
paths = sde.ensemble(control, sde.sample(control, 2048, seed=1))

density = paths.density()
midpoint, error = paths.average(paths.x[:, 50])
print(f"Effective sample size: {paths.effective_sample_size:.0f} of {len(paths.x)}")
print(f"Transition density: {density.value:.3e} ± {density.standard_error:.0e}")
print(f"Mean state at t = 0.5: {midpoint.round(3)} ± {error.round(3)}")
