"""The options of training, shared by the Python interface and job files."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from openmm_bridge.errors import InputError


class Table(BaseModel):
    """Named values that are checked when given and never change."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


def complaint(error: ValidationError) -> str:
    """The first thing that is wrong with a table, as part of a sentence."""
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")  # a typo also leaves a gap
    key = ".".join(str(part) for part in first["loc"])
    if first["type"] in ("extra_forbidden", "missing"):
        return f"{'unknown' if first['type'] == 'extra_forbidden' else 'missing'} key {key}"
    return f"{key}: {first['msg'].removeprefix('Value error, ')}"


class TrainingTable(Table):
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


class Settings(TrainingTable):
    """How to train the control of a bridge. docs/sde.md explains each option."""

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InputError(f"Training settings: {complaint(error)}.") from None
