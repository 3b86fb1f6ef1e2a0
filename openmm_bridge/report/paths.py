"""The few paths that a report shows, read from the run's files within a fixed budget."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mdtraj
import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.files.reading import Row, SavedRun, crossing, spread

MAX_ROWS = 5000  # of a table, for histograms
MAX_PATHS, MIN_PATHS = 160, 4
MAX_POSITIONS = 4e6  # atoms × frames read from one file
CLIP_FRAMES, CLIP_ATOMS, CLIP_POSITIONS = 240, 500, 20_000
CLIPS, EDGE_CLIPS = 4, 12  # of one kind, and of a network


@dataclass(frozen=True)
class Axis:
    """A variable as it is shown: angles in degrees."""

    name: str
    unit: str
    scale: float
    period: float  # in shown units; 0: not periodic

    @classmethod
    def of(cls, variable: dict[str, Any]) -> "Axis":
        scale, unit = (180 / np.pi, "°") if variable["unit"] == "rad" else (1.0, variable["unit"])
        return cls(variable["name"], unit, scale, scale * (variable["period"] or 0))

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


@dataclass(frozen=True)
class Trace:
    """One path in the space of the variables, in shown units."""

    row: Row
    time: Array
    values: Array  # (frame, variable)
    crossing: slice

    @property
    def reactive(self) -> bool:
        return bool(self.row.get("reactive", True))

    @property
    def duration(self) -> float:
        return float(np.ptp(self.time[self.crossing]))


@dataclass(frozen=True)
class Sample:
    """Rows spread evenly through a table, the traces of some of them, and a few clips to watch."""

    rows: list[Row]
    traces: list[Trace]
    clips: list[dict[str, Any]]

    def column(self, name: str) -> Array:
        return np.array([row[name] for row in self.rows])


def shown_atoms(run: SavedRun) -> Array:
    """The solute, or of a large one the heavy atoms nearest to the variables' atoms along its bonds."""
    transition = run.transition
    atoms = transition.solute.tolist()
    if len(atoms) > CLIP_ATOMS:
        sources = {atom for variable in transition.space.variables for atom in variable.atoms}
        distance = nx.multi_source_dijkstra_path_length(transition.graph, sources)
        atoms.sort(key=lambda atom: (run.topology.atom(atom).element.symbol == "H", distance[atom]))
    return np.sort(atoms[:CLIP_ATOMS])


def molecule(run: SavedRun) -> dict[str, Any]:
    """The elements and bonds that the player draws."""
    place = {atom: index for index, atom in enumerate(shown_atoms(run).tolist())}
    return {
        "elements": [run.topology.atom(atom).element.symbol for atom in place],
        "bonds": [[place[a], place[b]] for a, b in run.transition.graph.subgraph(place).edges],
    }


def widest_view(points: Array) -> Array:
    """The matrix that turns the widest side of centred points to the viewer."""
    view = np.linalg.eigh(points.T @ points)[1][:, ::-1]
    return view * [1, 1, np.linalg.det(view)]  # a rotation: a mirror would show the other enantiomer


def _steadied(run: SavedRun, x: Array, atoms: Array) -> Array:
    """The atoms in one periodic image, without overall motion, and with their widest side facing the viewer."""
    if (box := run.transition.box) is not None:
        for members in map(
            sorted, nx.connected_components(run.transition.graph.subgraph(run.transition.solute.tolist()))
        ):
            x[:, members] -= np.round((x[:, members[:1]] - x[:, atoms[:1]]) @ np.linalg.inv(box)) @ box
    x = np.ascontiguousarray(x[:, atoms] - x[:, atoms].mean(1, keepdims=True))
    if len(atoms) > 3:
        frames = mdtraj.Trajectory(x, run.topology.subset(atoms))
        x = frames.superpose(frames[len(x) // 2], parallel=False).xyz
    return x @ widest_view(x.reshape(-1, 3))


def _rounded(values: Array) -> list[Any]:
    return np.char.mod("%.4g", values).astype(float).tolist()


def _clip_rows(rows: list[Row]) -> list[Row]:
    """A path from each channel; or else some hits and a failure."""
    firsts = {row.get("channel", 1 - row.get("reactive", 1)): row for row in reversed(rows)}
    chosen = [firsts[key] for key in sorted(firsts)][: 2 * CLIPS]
    return chosen + [row for row in rows[: 2 * CLIPS] if row not in chosen][: max(0, CLIPS - len(chosen))]


def _clip(run: SavedRun, name: str, x: Array, time: Array, values: Array) -> dict[str, Any]:
    atoms = shown_atoms(run)
    frames = spread(len(x), min(CLIP_FRAMES, CLIP_POSITIONS // len(atoms)))
    return {
        "name": name,
        "time": _rounded(time[frames]),
        "values": _rounded(values[frames]),
        "positions": (1000 * _steadied(run, x[frames], atoms)).round().astype(int).tolist(),  # pm
    }


def edge_clips(run: SavedRun, axes: list[Axis]) -> list[dict[str, Any]]:
    """A path of each of the first edges of the network."""
    clips, scales = [], np.array([axis.scale for axis in axes])
    with run.paths("network") as file:
        firsts = {(row["from"], row["to"]): row for row in reversed(list(file.rows()))}
        for edge in sorted(firsts, key=sum)[:EDGE_CLIPS]:
            x, time = file.read("coordinates", firsts[edge]), file.read("time", firsts[edge])
            clips.append(
                _clip(run, "Network: state {} → {}".format(*edge), x, time, run.transition.space.values(x) * scales)
            )
    return clips


def sample_paths(run: SavedRun, kind: str, axes: list[Axis]) -> Sample:
    """Read a sample of the "exact" or the "controlled" paths."""
    transition, scales = run.transition, np.array([axis.scale for axis in axes])
    with run.paths(kind) as file:

        def read(row: Row) -> tuple[Array, Trace]:
            x = file.read("coordinates", row, transition.n_leading)
            values = transition.space.values(x)
            return x, Trace(row, file.read("time", row), values * scales, crossing(transition, values))

        def clip(row: Row) -> dict[str, Any]:
            x, trace = read(row)
            note = f"channel {row['channel']}" if "channel" in row else "hit" if trace.reactive else "failed"
            return _clip(run, f"{kind.capitalize()} path {row['path']} ({note})", x, trace.time, trace.values)

        rows = list(file.rows(MAX_ROWS))
        size = file.n_atoms * np.mean([row["n_frames"] for row in rows])
        chosen = spread(len(rows), int(np.clip(MAX_POSITIONS / size, MIN_PATHS, MAX_PATHS)))
        return Sample(rows, [read(rows[index])[1] for index in chosen], [clip(row) for row in _clip_rows(rows)])


def _head(path: Path, name: str, count: int) -> Array:
    """The first `count` rows of an array in an .npz file, without holding the rest in memory."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
            columns, size, start = int(np.prod(shape[1:])), min(count, shape[0]) * dtype.itemsize, file.tell()
            if not by_columns:
                return np.frombuffer(file.read(size * columns), dtype).reshape(-1, *shape[1:])
            content = bytearray()
            for column in range(columns):
                file.seek(start + column * shape[0] * dtype.itemsize)
                content += file.read(size)
            return np.frombuffer(content, dtype).reshape(-1, *shape[1:], order="F")
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read. Run the job again to rewrite it.") from error


def sample_bridges(run: SavedRun, dimensions: int) -> Sample:
    """The weights of an SDE's first controlled paths, and clips of their first `dimensions` coordinates."""
    path = run.path / "bridges.npz"
    weights, paths, time = _head(path, "log_weight", MAX_ROWS), _head(path, "x", CLIPS), _head(path, "t", 2**62)
    rows = [{"log_weight": weight, "reactive": np.isfinite(weight)} for weight in weights]
    frames = spread(len(time), CLIP_FRAMES)
    clips = [
        {"name": f"Controlled path {n}", "time": _rounded(time[frames]), "values": _rounded(x[frames, :dimensions])}
        for n, x in enumerate(paths)
        if np.isfinite(x).all()
    ]
    return Sample(rows, [], clips)
