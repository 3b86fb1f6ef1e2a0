"""Controlled paths as the inputs of deeptime's Girsanov estimator."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.files.folder import TRAILS, read_json
from openmm_bridge.files.reading import PathFile, SavedRun
from openmm_bridge.learning.weights import Weights
from openmm_bridge.store import read_record

if TYPE_CHECKING:
    from openmm_bridge.control.rate import Trails
    from openmm_bridge.control.sampling import ControlledPaths
    from openmm_bridge.transition import Transition

FEWEST_PATHS = 50  # effective ones, among the hits and among all
MEAN_TOLERANCE = 4.0  # standard errors by which the mean weight may miss 1
_ARRAYS = ("values", "arrived", "g", "M")


@dataclass(frozen=True)
class GirsanovInputs:
    """Arrays shaped (path, frame, ...), with a frame at each refresh of the control, `interval` ps apart.

    A path stops at its first hit. It is continued here in an absorbing end state, since a window that would run past
    its last frame is exactly one that holds a transition.
    """

    values: Array  # (path, frame, variable), in nm and radians
    arrived: Array  # whether the path has reached the end state
    g: Array  # physical over controlled density of the path up to this frame
    M: Array  # minus the log-weight of the interval that ends at this frame
    interval: float

    @classmethod
    def load(cls, folder: Path | str) -> "GirsanovInputs":
        """Map the files of an export to deeptime, without reading them into memory."""
        about = read_json(Path(folder, "export.json"))
        if about["format"] != "deeptime":
            raise InputError(f"{folder} holds an export to {about['format']}, not to deeptime.")
        arrays = {name: np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in _ARRAYS}
        return cls(**arrays, interval=about["interval_ps"])

    @classmethod
    def from_trails(cls, trails: "Trails") -> "GirsanovInputs":
        """From the resampled paths of a control's own rate. Each has one weight, which `g` holds throughout."""
        g = np.repeat(trails.weights[:, None], trails.arrived.shape[1], axis=1)
        return cls(trails.values, trails.arrived, g, np.zeros_like(g), float(trails.interval))

    @property
    def reweighting_factors(self) -> tuple[list[Array], list[Array]]:
        """The argument of that name of `GirsanovReweightingEstimator.fit`."""
        return list(self.g), list(self.M)

    def dtrajs(self, labels: Array) -> list[Array]:
        """Discrete trajectories from a label for each frame. The end state is added, as the highest label."""
        labels = np.asarray(labels)
        if labels.shape != self.arrived.shape or labels.dtype.kind not in "iub" or labels.min() < 0:
            raise InputError(f"labels must be integers from 0 upward, shaped (path, frame) = {self.arrived.shape}.")
        labels = labels.astype(np.int32)
        return list(np.where(self.arrived, labels[~self.arrived].max() + 1, labels))


def check_weights(log_weights: Array, reactive: Array) -> None:
    """Refuse weights that cannot count both the paths that cross and those that stay."""
    advice = "Sample more paths under a weaker control, or take the rate from the exact ensemble."
    hits, overall = Weights(log_weights[reactive]).effective_sample_size, Weights(log_weights)
    size, count = overall.effective_sample_size, len(log_weights)
    if min(hits, size) < FEWEST_PATHS:
        raise NotConvergedError(
            f"The weights are too uneven to reweight: the {count} paths are worth {size:.1f}, and the {reactive.sum()} "
            f"hits {hits:.1f}; each needs {FEWEST_PATHS}. {advice}"
        )
    # A likelihood ratio averages 1. Even weights that fall short of it have missed the paths that matter most.
    if abs(overall.log_mean) > MEAN_TOLERANCE * math.sqrt(max(1 / size - 1 / count, 1e-12)):
        raise NotConvergedError(
            f"The weights are too uneven to reweight: their mean is exp({overall.log_mean:.2g}) and should be 1, so "
            f"the likeliest physical paths were not drawn. {advice}"
        )


def _padded(
    transition: "Transition", paths: Iterable[tuple[Array, Array, bool]], frames: int
) -> Iterator[dict[str, Array]]:
    """The arrays of each path (positions, running log-weight, whether it hit), continued to `frames` frames."""
    for x, running, hit in paths:
        known = np.flatnonzero(~np.isnan(running))  # the weight is known where a hold of the control ends
        steps = np.arange(frames).clip(max=len(known) - 1)
        log_weight = running[known[steps]]
        yield {
            "values": transition.space.values(x[known])[steps],
            "arrived": (steps == len(known) - 1) & bool(hit),
            "g": np.exp(log_weight),
            "M": -np.diff(log_weight, prepend=0.0),
        }


def _grid(transition: "Transition", most_frames: int) -> tuple[int, float]:
    """The number of refreshes that the longest path sees, and the time between them."""
    from openmm_bridge.control.molecular import FRAMES_HELD

    return (most_frames - 1) // FRAMES_HELD + 1, FRAMES_HELD * transition.frame_interval


def girsanov_inputs(paths: "ControlledPaths") -> GirsanovInputs:
    """deeptime's inputs from controlled paths. Raises NotConvergedError if their weights are too uneven."""
    check_weights(paths.log_weights, paths.reactive)

    def each() -> Iterator[tuple[Array, Array, bool]]:
        hits = iter(paths.reactive)
        for batch, running in zip(paths.batches(), paths.frame_log_weights(), strict=True):
            cuts = batch.first_frames[1:]
            yield from zip(np.split(batch.x, cuts), np.split(running, cuts), hits, strict=False)

    frames, interval = _grid(paths.transition, max(int(batch.n_frames.max()) for batch in paths.batches()))
    rows = list(_padded(paths.transition, each(), frames))
    return GirsanovInputs(**{name: np.stack([row[name] for row in rows]) for name in _ARRAYS}, interval=interval)


def _write_resampled(folder: Path, run: SavedRun) -> dict[str, Any]:
    from openmm_bridge.control.rate import Trails

    stored: dict[str, Any] = read_record(run.path / TRAILS)
    inputs = GirsanovInputs.from_trails(Trails(**stored))
    for name in _ARRAYS:
        np.save(folder / f"{name}.npy", getattr(inputs, name))
    return {"n_paths": len(inputs.g), "interval_ps": inputs.interval, "resampled": True}


def write_girsanov(folder: Path, run: SavedRun, file: PathFile, limit: int | None) -> dict[str, Any]:
    """Stream the arrays of GirsanovInputs into .npy files. Resampled paths stand in for those of uneven weight."""
    columns = ((row["log_weight"], row["reactive"], row["n_frames"]) for row in file.rows(limit))
    log_weights, reactive, n_frames = np.fromiter(columns, (float, 3)).T
    try:
        check_weights(log_weights, reactive.astype(bool))
    except NotConvergedError:
        if "rate" not in run.summary["controlled"]:
            raise
        return _write_resampled(folder, run)
    frames, interval = _grid(run.transition, int(n_frames.max()))
    paths = ((file.read("coordinates", row), file.read("log_weight", row), row["reactive"]) for row in file.rows(limit))
    with ExitStack() as stack:
        targets = {name: stack.enter_context((folder / f"{name}.npy").open("wb")) for name in _ARRAYS}
        for index, arrays in enumerate(_padded(run.transition, paths, frames)):
            for name, array in arrays.items():
                if not index:
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (len(n_frames), *array.shape)}
                    np.lib.format.write_array_header_1_0(targets[name], header)
                targets[name].write(array.tobytes())
    return {"n_paths": len(n_frames), "interval_ps": interval}
