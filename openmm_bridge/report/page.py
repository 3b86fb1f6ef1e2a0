"""report.html: one self-contained page, made from the files of a run folder."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from openmm_bridge.equilibrium.axes import Axes
from openmm_bridge.errors import InputError
from openmm_bridge.files.folder import NETWORK, write_text
from openmm_bridge.files.network import DRAWING
from openmm_bridge.files.reading import SavedRun
from openmm_bridge.report import figures
from openmm_bridge.report.answer import Answer, conditions
from openmm_bridge.report.drawing import drawing
from openmm_bridge.report.figures_network import NetworkDrawing
from openmm_bridge.report.figures_paths import Landscape
from openmm_bridge.report.numbers import time_text
from openmm_bridge.report.paths import Axis, Sample, edge_clips, molecule, sample_bridges, sample_paths
from openmm_bridge.report.verdict import details, motion_time, relaxation_times
from openmm_bridge.store import atomic, read_record

SDE_DIMENSIONS = 6  # that the player shows
Parts = tuple[dict[str, Figure | None], dict[str, Any]]  # figures by name, and the template's other values


def _scientific(value: float) -> str:
    digits, power = f"{value:.2e}".split("e")
    return f"{value:.3g}" if -2 <= int(power) <= 2 else f"{digits} × {figures.power_of_ten(int(power))}"


def _estimate(estimate: dict[str, float], scale: float = 1.0) -> str:
    """A value, to the digits that its standard error leaves meaningful."""
    value, error = scale * estimate["value"], scale * estimate["standard_error"]
    if not error > 0:
        return f"{value:.3g}"
    places = max(0, -math.floor(math.log10(error / 3)))
    return f"{value:z.{places}f} ± {error:.{places}f}"


def _verdict(run: SavedRun, problems: list[str]) -> dict[str, str]:
    """What the run as a whole supports: a tone for the page, and a sentence."""
    summary, answer = run.summary, "rate" if run.is_molecule else "density"
    if answer in summary:
        if problems:
            return {"tone": "caution", "text": f"The {answer} passed every check, but the run has a warning."}
        noun = summary["density"]["kind"] if answer == "density" else answer
        return {"tone": "good", "text": f"Converged: the {noun} passed every check."}
    if "network" in summary and not problems and "training" not in summary:
        slow = len(summary["network"]["states"]) > 1
        return {"tone": "good", "text": "Converged: the network passed every check." if slow else "No motion is slow."}
    noun = "rate" if run.is_molecule else "result"
    if problems:
        return {"tone": "bad", "text": f"Not converged: this run gives no {noun}."}
    done = "Controlled paths are drawn" if "controlled" in summary else "The control is trained"
    return {"tone": "waiting", "text": f"No {noun} yet. {done}; `openmm-bridge run` on this folder goes on from here."}


def _molecule_parts(run: SavedRun, notes: list[str]) -> Parts:
    job, samples = run.summary["job"], dict[str, Sample]()
    axes = [Axis.of(variable) for variable in job["variables"]]
    for kind in filter(run.has, ("controlled", "exact")):
        try:
            samples[kind] = sample_paths(run, kind, axes)
        except InputError as error:
            notes.append(f"The {kind} paths are not shown. {error}")
    if not samples:
        return {}, {}
    surface = {}
    if run.has("exact"):
        try:
            surface = read_record(run.path / "free_energy.npz")
        except InputError as error:
            notes.append(f"The free energy is not shown. {error}")
    landscape = Landscape(axes, job["states"], surface, Axes(run.transition).columns.tolist())
    exact, controlled = samples.get("exact"), samples.get("controlled")
    drawn = {
        "paths": landscape.paths(samples),
        "views": landscape.other_views(*list(samples.items())[-1]),
        "profiles": landscape.profiles(),
        "durations": figures.durations(exact, controlled, run.transition.frame_interval),
        "weights": figures.weights(controlled) if controlled else None,
    }
    clips = [clip for sample in reversed(samples.values()) for clip in sample.clips]
    if run.summary.get("network", {}).get("edges"):
        try:
            clips += edge_clips(run, axes)
        except InputError as error:
            notes.append(f"The network's paths are not shown. {error}")
    player = {
        "clips": clips,
        "axes": [asdict(axis) for axis in axes],
        "view": landscape.columns[:2],
        "timeUnit": "ps",
        "molecule": molecule(run),
    }
    return drawn, {"player": player, "hidden_variables": len(axes) - len(landscape.columns)}


def _network_figures(run: SavedRun, notes: list[str]) -> dict[str, Figure | None]:
    try:
        network = NetworkDrawing(run.summary["network"], read_record(run.path / NETWORK / DRAWING))
    except InputError as error:
        notes.append(f"The network is not drawn. {error}")
        return {}
    return {"network": network.graph(), "edges": network.paths()}


def _drawing(summary: dict[str, Any]) -> str | None:
    molecule = summary.get("molecule", {})
    return molecule.get("mapped_smiles") and drawing(
        molecule["mapped_smiles"], summary.get("change"), molecule["atom_names"]
    )


def _sde_parts(run: SavedRun, notes: list[str]) -> Parts:
    if not run.has("controlled"):
        return {}, {}
    try:
        sample, picture = sample_bridges(run, SDE_DIMENSIONS), (run.path / "paths.png").read_bytes()
    except (InputError, OSError) as error:
        notes.append(f"The paths are not shown. {error}")
        return {}, {}
    values: dict[str, Any] = {"bridges": figures.data_url(picture, "png")}
    if sample.clips:
        axes = [asdict(Axis(f"x{n + 1}", "", 1.0, 0.0)) for n in range(len(sample.clips[0]["values"][0]))]
        values["player"] = {"clips": sample.clips, "axes": axes, "view": [0, 1][: len(axes)], "timeUnit": ""}
    return {"weights": figures.weights(sample)}, values


def _page(values: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"scientific": _scientific, "estimate": _estimate, "colour": figures.channel_colour}
    environment.filters |= {"time": time_text, "relaxation_times": relaxation_times, "motion_time": motion_time}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html.j2").render(values)


def write_report(folder: Path | str, picture: Path | str | None = None) -> Path:
    """Write `folder`/report.html, and return its path. `picture` names a new PNG file for the figure of the paths."""
    run, notes = SavedRun.open(folder), list[str]()
    if picture is not None and Path(picture).exists():
        raise InputError(f"{picture} already exists, and is left as it is. Choose another --picture.")
    summary = run.summary
    with figures.styled():
        drawn, values = (_molecule_parts if run.is_molecule else _sde_parts)(run, notes)
        if "network" in summary:
            drawn |= _network_figures(run, notes)
        if picture is not None:
            if (figure := drawn.get("paths")) is None:
                raise InputError(" ".join([f"{run.path} has no paths of a molecule to draw.", *notes]))
            with atomic(Path(picture)) as scratch:
                figure.savefig(scratch, format="png", dpi=160)
        if (training := summary.get("training", {})).get("history"):
            drawn["training"] = figures.training(training["history"], training["reviews"])
        if "rate" in summary and len(history := summary["ensemble"]["history"]) > 1:
            drawn["history"] = figures.rate_history(history)
        if "series" in summary:
            drawn["eyring"] = figures.eyring_plot(summary["series"])
        images = {name: figures.embedded(figure) for name, figure in drawn.items() if figure is not None}
    problems = [problem for problems in summary["problems"].values() for problem in problems]
    values |= {
        "summary": summary,
        "name": run.path.resolve().name,
        "axes": [Axis.of(variable) for variable in summary.get("job", {}).get("variables", [])],
        "verdict": _verdict(run, problems),
        "problems": problems,
        "findings": details(summary),
        "answer": Answer(summary) if "rate" in summary else None,
        "conditions": conditions(summary) if run.is_molecule else [],
        "drawing": _drawing(summary),
        "notes": notes,
        "images": images,
    }
    write_text(run.path / "report.html", _page(values))
    return run.path / "report.html"
