"""A kinetic network: its states with their structures, and the paths of its edges."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.network.lumping import main_edges
from openmm_bridge.report.figures import CHANNELS, INK, MUTED, WIDTH, panels
from openmm_bridge.report.numbers import time_text
from openmm_bridge.report.paths import Axis, widest_view
from openmm_bridge.store import Record

DRAWN_STATES, DRAWN_EDGES = 12, 9
COLOURS = {1: "#ffffff", 6: "#66727f", 7: "#3b6fd4", 8: "#e03e36", 15: "#f08c00", 16: "#e6c229"}  # by atomic number
OTHER_ELEMENT = "#3aa981"
HEIGHTS = {1: 2.6, 2: 3.0, 3: 5.2, 4: 5.8}  # inches, by the number of states
LABEL_WIDTH = 30  # letters of a state's name on a line


def _wrapped(name: str) -> str:
    lines = [""]
    for part in name.split(", "):
        fits = len(lines[-1]) + len(part) < LABEL_WIDTH or not lines[-1]
        lines[-1:] = [f"{lines[-1]}, {part}".removeprefix(", ")] if fits else [lines[-1], part]
    return "\n".join(lines)


@dataclass(frozen=True)
class NetworkDrawing:
    network: dict[str, Any]  # as in the summary
    arrays: Record  # as in the network's folder

    @cached_property
    def _flux(self) -> Array:
        """Among the states that are drawn."""
        populations = np.array([state["population"] for state in self.network["states"]])
        flux = populations[:, None] * np.array(self.network["rates_per_second"]).clip(0)
        return flux[:DRAWN_STATES, :DRAWN_STATES]

    @cached_property
    def _rates(self) -> dict[tuple[int, int], float]:
        return {(edge["from"], edge["to"]): edge["per_second"] for edge in self.network["edges"]}

    @cached_property
    def _graph(self) -> nx.Graph:
        """The main edges, and the widest of those that join what these leave apart."""
        measured = nx.Graph()
        measured.add_nodes_from(range(len(self._flux)))
        drawn = (pair for pair in self._rates if max(pair) < len(self._flux))
        measured.add_weighted_edges_from((i, j, self._flux[i, j]) for i, j in drawn)
        graph, main = nx.maximum_spanning_tree(measured), main_edges(self._flux)
        graph.add_edges_from(pair for pair in measured.edges if main[pair])
        return graph

    def _places(self) -> Array:
        """Evenly round an ellipse, in an order that keeps joined states near each other."""
        count = len(self._flux)
        order = list(nx.dfs_preorder_nodes(self._graph))
        angles = np.pi + 2 * np.pi * np.argsort(order) / count + (np.pi / count) * (count > 2 and count % 2 == 0)
        angles -= np.pi / 6 * (count == 3)
        places = np.stack([np.cos(angles), -np.sin(angles)], axis=1) * (count > 1)
        places -= (places.max(0) + places.min(0)) / 2
        return places / np.abs(places).max(0).clip(0.5)

    def _structures(self) -> Array:
        """All turned as the first, which faces the viewer."""
        atoms = np.unique(self.arrays["bonds"])
        structures = self.arrays["structures"][: len(self._flux)]
        structures = np.nan_to_num(structures - structures[:, atoms].mean(1, keepdims=True))
        first = structures[0] @ widest_view(structures[0, atoms]) @ Rotation.from_euler("x", 50, True).as_matrix()
        return np.array(
            [Rotation.align_vectors(first[atoms], x[atoms])[0].apply(x) if x.any() else x for x in structures]
        )

    def _molecule(self, axes: Axes, x: Array, scale: float) -> None:
        bonds, elements = self.arrays["bonds"], self.arrays["elements"]
        atoms = np.unique(bonds)
        atoms = atoms[np.argsort(x[atoms, 2])]
        axes.add_collection(LineCollection(list(x[bonds][..., :2]), colors="#a9b3bd", linewidths=scale, zorder=4))
        colours = [COLOURS.get(element, OTHER_ELEMENT) for element in elements[atoms].tolist()]
        sizes = (scale * np.where(elements[atoms] == 1, 2.2, 3.8)) ** 2
        axes.scatter(x[atoms, 0], x[atoms, 1], sizes, colours, edgecolors=INK, linewidths=0.3, zorder=5)

    def graph(self) -> Figure:
        """In inches: each state's structure in a disc, and each edge with the mean time to take it, both ways."""
        count = len(self._flux)
        height, radius = HEIGHTS.get(count, 7.0 if count <= 8 else 8.5), 0.8 if count <= 8 else 0.62
        figure = Figure(figsize=(WIDTH, height))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-WIDTH / 2, WIDTH / 2), ylim=(-height / 2, height / 2))
        axes.axis("off")
        places = self._places() * [min(WIDTH / 2 - 1.3, 1.3 + 0.6 * count), height / 2 - radius - 0.45] + [0, 0.3]
        plate = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.9}
        for i, j in self._graph.edges:
            axes.plot(*places[[i, j]].T, color=CHANNELS[0], linewidth=1.6, alpha=0.7, zorder=1)
            times = "\n".join(f"{a}→{b}  {time_text(1e9 / self._rates[a, b], 2)}" for a, b in ((i, j), (j, i)))
            middle = places[i] + (0.5 if count <= 3 else 0.42) * (places[j] - places[i])
            axes.text(middle[0], middle[1], times, size=8, ha="center", va="center", bbox=plate, zorder=2)
        structures = self._structures()
        inches = 0.88 * radius / np.linalg.norm(structures[..., :2], axis=2).max()  # for a nm
        for index, (place, x, state) in enumerate(zip(places, structures, self.network["states"], strict=False)):
            axes.scatter(place[0], place[1], (144 * radius) ** 2, "#f4f6f8", edgecolors=MUTED, linewidths=0.6, zorder=3)
            if x.any():
                self._molecule(axes, inches * x + [*place, 0], min(inches, 2.0))
            label = f"{index} · {100 * state['population']:.3g}%\n{_wrapped(state['name'])}"
            axes.text(place[0], place[1] - radius - 0.04, label, size=8, ha="center", va="top", bbox=plate, zorder=6)
        return figure

    def paths(self) -> Figure | None:
        """For each of the first edges, the variable that changes most surely."""
        if "ends" not in self.arrays:
            return None
        variables, ends = [Axis.of(variable) for variable in self.network["variables"]], self.arrays["ends"]
        cuts = np.cumsum(self.arrays["n_frames"])[:-1]
        times, values = np.split(self.arrays["time"], cuts), np.split(self.arrays["values"], cuts)
        edges = sorted({(i, j) for i, j in ends.tolist()}, key=sum)[:DRAWN_EDGES]
        figure, row = panels(len(edges), 2.5)
        for axes, edge in zip(row, edges, strict=True):
            own = np.flatnonzero((ends == edge).all(1))
            changes = np.abs(np.sin([(values[path][-1] - values[path][0]) / 2 for path in own]))
            column = int((changes.mean(0) / (changes.std(0) + 0.05)).argmax())
            axis, first = variables[column], values[own[0]][0, column]
            for path in own:
                along = np.append(first, values[path][:, column]) * axis.scale
                along = np.unwrap(along, period=axis.period) if axis.period else along
                axes.plot(times[path], along[1:], color=CHANNELS[0], linewidth=0.8, alpha=0.5)
            longest = np.quantile([times[path][-1] for path in own], 0.9)
            axes.set(title=f"{edge[0]} → {edge[1]}", xlabel="Time (ps)", ylabel=axis.label, xlim=(0, 1.1 * longest))
        return figure
