"""Running an SDE job into a folder."""

import time
from pathlib import Path
from typing import Any

from openmm_bridge.arrays import generator
from openmm_bridge.errors import InputError
from openmm_bridge.learning.trainer import load_weights, weights_of
from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.job import SdeJob
from openmm_bridge.sde.network import ControlNetwork
from openmm_bridge.sde.plot import plot_paths
from openmm_bridge.sde.sampling import LARGEST_LOG, Paths, ensemble, sample
from openmm_bridge.sde.settings import Settings
from openmm_bridge.sde.training import train
from openmm_bridge.store import as_text, from_text, nest, part, read_record, write_record
from openmm_bridge.workers import Workplace


def save_control(control: Control, path: str | Path) -> None:
    """Write the network and the figures of its training. The SDE is code, and is not saved."""
    about = {"settings": control.network.settings.model_dump(), "history": control.history, "reviews": control.reviews}
    write_record(Path(path), {"about": as_text(about), **nest("network", weights_of(control.network))})


def load_control(bridge: Bridge, path: str | Path) -> Control:
    """Read a control that was trained for `bridge`."""
    record = read_record(Path(path))
    try:
        about = from_text(record["about"])
        network = ControlNetwork(bridge, Settings(**about["settings"]), generator(0, "network"))
        load_weights(network, part("network", record))
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} does not hold a control for an SDE in {bridge.sde.dimension} dimensions.") from error
    if not network.anchor.equal(bridge.anchor):
        raise InputError(f"{path} holds a control for another target.")
    return Control(bridge, network, about["history"], about["reviews"])


def _write_paths(path: Path, paths: Paths) -> None:
    write_record(path, {"t": paths.t, "x": paths.x, "log_weight": paths.log_weight, "group": paths.group})


def _sample(job: SdeJob, control: Control, folder: Path, seed: int, workplace: Workplace, count: int) -> dict[str, Any]:
    paths = sample(control, count, seed=seed, workplace=workplace)
    _write_paths(folder / "bridges.npz", paths)
    exact = ensemble(control, paths, seed=seed, workplace=workplace)
    if exact.resampled and not exact.problem:
        _write_paths(folder / "resampled.npz", exact)
    else:
        (folder / "resampled.npz").unlink(missing_ok=True)
    plot_paths(folder / "paths.png", paths, None if exact.problem else exact, job.name)
    controlled = {
        "n_paths": count,
        "hit_fraction": float(paths.hits.mean()),
        "effective_sample_size": paths.effective_sample_size,
        "mean_cost_nats": paths.mean_cost,
    }
    kind = "density" if job.bridge.pinned else "probability"
    if exact.problem:
        return {"controlled": controlled, "problems": [f"No transition {kind} is given. {exact.problem}"]}
    found = exact.density()
    representable = abs(found.log_value) < LARGEST_LOG
    density = {
        "kind": kind,
        "value": found.value if representable else None,
        "standard_error": found.standard_error if representable else None,
        "log_value": found.log_value,
        "relative_error": found.relative_error,
        "resampled": exact.resampled,
    }
    return {"controlled": controlled, "density": density}


def run_job(
    job: SdeJob,
    folder: Path,
    seed: int,
    workplace: Workplace,
    *,
    stages: tuple[str, ...] = ("train", "sample"),
    n_paths: int | None = None,
) -> dict[str, Any]:
    """Run the stages, resuming from the workplace's store, and return the summary.

    Sampling without the "train" stage uses the folder's control.npz, and trains first if there is none.
    """
    summary: dict[str, Any] = {"seconds": {}}
    saved, began = folder / "control.npz", time.monotonic()
    if "train" in stages or not saved.exists():
        control = train(job.bridge, job.settings, seed=seed, workplace=workplace)
        save_control(control, saved)
        summary["seconds"]["train"] = time.monotonic() - began
    else:
        control = load_control(job.bridge, saved)
    summary["training"] = {"history": control.history, "reviews": control.reviews}
    if "sample" in stages:
        began = time.monotonic()
        summary |= _sample(job, control, folder, seed, workplace, job.n_paths if n_paths is None else n_paths)
        summary["seconds"]["sample"] = time.monotonic() - began
    return summary
