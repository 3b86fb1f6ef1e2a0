"""The options of training, shared by the Python interface and job files."""

from typing import Literal

from pydantic import ConfigDict, Field

from openmm_bridge.validation import Options


class Settings(Options):
    """How to train the control of a bridge. docs/sde.md explains each option."""

    model_config = ConfigDict(strict=True)

    rounds: int = Field(default=60, ge=0)
    paths: int = Field(default=64, ge=2)  # in each round
    gradient_steps: int = Field(default=60, ge=1)
    batch_size: int = Field(default=512, ge=1)
    learning_rate: float = Field(default=3e-3, gt=0, allow_inf_nan=False)
    width: int = Field(default=64, ge=1)
    depth: int = Field(default=3, ge=1)
    form: Literal["vector", "gradient"] = "vector"
    recursion: Literal["feedback", "jacobian", "auxiliary"] = "feedback"
    rho: Literal["step", "average", "end"] = "average"
    decay: float = Field(default=2.0, ge=0, allow_inf_nan=False)  # ρ is multiplied by exp(−decay dt / horizon)
    stick_the_landing: bool = True
    stride: int | None = Field(default=None, ge=1)  # steps that training takes at once; None: by stiffness
