"""How much work each stage does. The optional tables of a job hold the same names."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from openmm_bridge.validation import Options, Table, validated

Count = Annotated[int, Field(ge=1, le=1_000_000)]
PathCount = Annotated[int, Field(ge=1, le=1_000_000_000)]
MIN_GROUPS = 16
SHORTEST_HORIZON, LONGEST_HORIZON = 1.5, 10.0  # ps, that training chooses
STAGES = ("train", "sample", "ensemble")


class Sized(Options):
    """Settings with other defaults in a box of solvent, where a step costs a thousand times more."""

    IN_SOLVENT: ClassVar[dict[str, Any]]

    def sized(self, in_solvent: bool) -> Self:
        unset = {name: value for name, value in self.IN_SOLVENT.items() if name not in self.model_fields_set}
        return self.model_copy(update=unset) if in_solvent else self


class TrainingSettings(Sized):
    """Learning the control."""

    IN_SOLVENT: ClassVar = {"rounds": 36, "paths": 16}  # only for a solute that cannot be trained in implicit solvent

    rounds: Count = 200  # at most: rollouts, each followed by gradient steps
    paths: Annotated[int, Field(ge=2, le=4096)] = 64  # in a rollout
    width: Annotated[int, Field(ge=4, le=1024)] = 64  # of the network's three hidden layers
    equilibration: Count = 160  # cycles that bring starts to equilibrium, and survey the barrier
    device: str = "cpu"  # torch's, for the network


class SamplingSettings(Sized):
    """Drawing controlled paths."""

    IN_SOLVENT: ClassVar = {"n_paths": 64, "batch_size": 16, "equilibration": 50, "keep_solvent": False}

    n_paths: PathCount = 1024
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None  # None: 256, or fewer for a large system
    equilibration: Count = 160  # cycles that bring starts to equilibrium
    own_rate: bool = True  # whether to seek the control's own rate, where its weights allow one
    keep_solvent: bool = True  # in every path, and not only in some

    def batch_for(self, path_bytes: float) -> int:
        return self.batch_size or int(max(2, min(256, 1.3e8 / path_bytes)))


class EnsembleSettings(Sized):
    """The exact ensemble and the rate."""

    IN_SOLVENT: ClassVar = {"n_paths": 200, "precision": 0.1, "walkers": 16, "cycles": 400, "keep_solvent": False}

    n_paths: PathCount = 1000  # at least
    precision: Annotated[float, Field(gt=0, lt=1)] = 0.05  # the rate's relative standard error
    max_batches: Count | None = None  # the budget; None: 200, or more for many paths or a finer precision
    streams: Annotated[int, Field(ge=1, le=1024)] = 2  # sets of walkers that run side by side
    walkers: Annotated[int, Field(ge=1, le=4096)] = 256  # in each stream
    cycles: Annotated[int, Field(ge=4, le=10_000)] = 200  # of each walker in a batch
    max_frames: Count | None = None  # after which a shot's side has stalled; None: what the molecule needs
    keep_solvent: bool = True  # in every path, and not only in some

    @model_validator(mode="after")
    def _enough_walkers(self) -> "EnsembleSettings":
        if self.streams * self.walkers < MIN_GROUPS:
            raise ValueError(f"streams × walkers must be at least {MIN_GROUPS}, to give independent groups.")
        return self

    @property
    def budget(self) -> int:
        return self.max_batches or round(200 * max(1, self.n_paths / 1000, (0.05 / self.precision) ** 2))


class NetworkSettings(Options):
    """The kinetic network. How much it samples follows the [ensemble] table."""

    slower_than: str | float | None = (
        None  # wells that interconvert faster are one state; None: what suits the molecule
    )


class RefinementSettings(Options):
    """Refining the rate to a better potential."""

    max_evaluations: Annotated[int, Field(ge=600, le=1_000_000)] = 5000  # of that potential
    precision: Annotated[float, Field(gt=0, lt=1)] = 0.15  # the relative standard error of the reweighting


class StageSettings(Table):
    """The settings of every stage."""

    training: TrainingSettings = TrainingSettings()
    sampling: SamplingSettings = SamplingSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    network: NetworkSettings = NetworkSettings()
    refinement: RefinementSettings = RefinementSettings()

    def sized(self, in_solvent: bool) -> Self:
        names = "training", "sampling", "ensemble"
        return self.model_copy(update={name: getattr(self, name).sized(in_solvent) for name in names})

    @classmethod
    def from_tables(cls, tables: dict[str, Any]) -> "StageSettings":
        return validated(cls, tables, "Settings")
