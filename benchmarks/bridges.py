"""Train the paper's SDE problems over several seeds, score them against the truth, and print the table in docs/sde.md.

A problem is a shipped name, double-well:BARRIER, ornstein-uhlenbeck:DIMENSION or muller-brown:openmm.
"""

import argparse
import multiprocessing
import sys
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from sde import shipped

from openmm_bridge import sde
from openmm_bridge.workers import Workplace

PAPER = {"double-well": "0.041", "cox-ingersoll-ross": "0.023"}
PAPER_TO_UNCONTROLLED = {"cell-normal": "6.5", "cell-rare": "66", "cell-multimodal": "792"}
EVERYTHING = [
    *shipped.NAMES[:4],
    "muller-brown:openmm",
    *shipped.NAMES[4:],
    "ornstein-uhlenbeck:50",
    *(f"double-well:{barrier}" for barrier in (1, 2, 4, 5, 6, 7, 8)),
]
COLUMNS = [
    "Problem",
    "Untrained KL",
    "KL",
    "Worst seed",
    "Paper",
    "Effective paths",
    "Log density",
    "Exact",
    "Worst error",
]


@cache
def answers(name: str) -> tuple:
    return answers("muller-brown") if name == "muller-brown:openmm" else shipped.answers(name)


def to_uncontrolled(bridge: sde.Bridge, states: np.ndarray, drifts: np.ndarray) -> float:
    """The mean of ½ Σ |σ⁻¹(f − b)|² dt, from arrays shaped (step, path, dimension). The last step is pinned."""
    total, pinned = 0.0, (bridge.anchor.numpy() - states[-1]) / bridge.timestep
    for t, x, drift in zip(bridge.times[:-1], torch.tensor(states).double(), [*drifts[:-1], pinned], strict=True):
        physical, noise = bridge.sde.coefficients(torch.full_like(x[:, :1], t), x)
        total += 0.5 * bridge.timestep * float(noise.solve(torch.tensor(drift) - physical).square().sum(1).mean())
    return total


def routes(x: np.ndarray) -> np.ndarray:
    """Which of the multi-modal cell's routes each state at t = 3.5 is on: x₁ ahead, neither ahead, or x₂ ahead."""
    lead = x[:, 0] - x[:, 1]
    return np.stack([lead > 0.7, np.abs(lead) <= 0.7, lead < -0.7], axis=1)


def trial(name: str, seed: int, options: dict, pictures: Path | None) -> dict:
    bridge, workplace = shipped.bridge(name), Workplace(threads=1)
    began = time.process_time()
    control = sde.train(bridge, sde.Settings(**shipped.job(name).settings.model_dump() | options), seed=seed)
    seconds = time.process_time() - began
    paths = sde.sample(control, 2048, seed=seed, workplace=workplace)
    exact = sde.ensemble(control, paths, seed=seed, workplace=workplace)
    found = {"seconds": seconds, "kl": answers(name)[0].divergence(control.drift)}
    found |= {"share": paths.effective_sample_size / 2048, "density": None if exact.problem else exact.density()}
    if name in PAPER_TO_UNCONTROLLED:
        states = paths.x[:512, :-1].swapaxes(0, 1)
        drifts = np.array([control.drift(t, x) for t, x in zip(bridge.times[:-1], states, strict=True)])
        found["uncontrolled"] = to_uncontrolled(bridge, states, drifts)
    if name == "cell-multimodal":
        found["routes"] = routes(paths.x[:, 350]).mean(axis=0)
    if pictures and seed == 1 and name in ("muller-brown", "cell-multimodal"):
        picture = pictures / f"{name}.png"
        sde.plot_paths(picture, paths, None if exact.problem else exact, name)
        Image.open(picture).convert("RGB").quantize(32).save(picture, optimize=True)
    return found


def score(name: str, seeds: int, options: dict, pictures: Path | None) -> tuple[str, list[str]]:
    """The problem's row of the table, and its notes."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    trials = [trial(name, seed, options, pictures) for seed in range(1, seeds + 1)]
    column = {key: [found[key] for found in trials] for key in trials[0]}
    (true, log_density), bridge = answers(name), shipped.bridge(name)
    untrained = true.divergence(sde.train(bridge, sde.Settings(rounds=0)).drift)
    cells = [name, f"{untrained:.3g}", f"{np.mean(column['kl']):.2g}", f"{max(column['kl']):.2g}", PAPER.get(name, "")]
    cells.append(f"{np.mean(column['share']):.0%}")
    if refused := column["density"].count(None):
        cells += [f"{refused} refused", f"{log_density:.4f}", ""]
    else:
        logs, errors = np.array([(found.log_value, found.relative_error) for found in column["density"]]).T
        cells += [f"{logs.mean():.4f} ± {np.linalg.norm(errors) / seeds:.4f}", f"{log_density:.4f}"]
        cells.append(f"{np.abs((logs - log_density) / errors).max():.1f} SE")
    notes = []
    if "uncontrolled" in column:
        notes.append(
            f"{name}: KL to the uncontrolled process {np.mean(column['uncontrolled']):.1f}, true bridge "
            f"{to_uncontrolled(bridge, *true.paths):.1f}, paper {PAPER_TO_UNCONTROLLED[name]}"
        )
    if "routes" in column:
        shares, exact = np.round(column["routes"], 2).tolist(), routes(true.paths[0][350]).mean(axis=0).round(2)
        notes.append(f"{name}: unweighted shares of the routes by seed {shares}, true bridge {exact.tolist()}")
    return f"| {' | '.join(cells)} | {np.mean(column['seconds']):.0f} |", notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=EVERYTHING)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=1, help="problems to run at once, each on one thread")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a training setting, in TOML")
    parser.add_argument("--pictures", type=Path, help="folder for the pictures of the docs")
    given = parser.parse_args()
    if unknown := [name for name in given.problems if name.partition(":")[0] not in shipped.NAMES]:
        parser.error(f"unknown problem {unknown[0]}; choose from {', '.join(shipped.NAMES)}")
    run = partial(score, seeds=given.seeds, options=tomllib.loads("\n".join(given.set)), pictures=given.pictures)
    print(f"| {' | '.join(COLUMNS)} | CPU s |\n|{'---|' * (len(COLUMNS) + 1)}", flush=True)
    notes = []
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        for row, more in (pool.map if given.processes > 1 else map)(run, given.problems):
            print(row, flush=True)
            notes += more
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
