"""The files of a kinetic network: its states' structures, its edges' paths and its graph."""

from pathlib import Path

import networkx as nx
import numpy as np

from openmm_bridge.files.trajectories import write_paths, write_structures
from openmm_bridge.network.result import Network
from openmm_bridge.paths import StoredPaths
from openmm_bridge.store import FORMAT_VERSION, atomic, nest, write_record

DRAWING = "drawing.npz"  # what the report shows
_FILES = ("state_*.pdb", "paths.h5", "paths.csv", "graph.graphml", DRAWING)


def remove_network(folder: Path) -> None:
    for file in (file for pattern in _FILES for file in folder.glob(pattern)):
        file.unlink()


def write_network(folder: Path, network: Network) -> None:
    system, paths, ends = network.system, network.all_paths, network.path_ends
    remove_network(folder)
    for index, state in enumerate(network.states):
        if np.isfinite(state.structure).all():
            write_structures(folder / f"state_{index}.pdb", system, state.structure[None])
    graph = network.to_networkx()
    graph.graph["format_version"] = FORMAT_VERSION
    with atomic(folder / "graph.graphml") as scratch:
        nx.write_graphml(graph, scratch)
    drawing = {
        "structures": np.array([state.structure for state in network.states]),
        "elements": np.array(system.molecule.numbers),
        "bonds": np.array(list(system.molecule.graph.edges)),
    }
    if paths and network.space:
        stored = StoredPaths(system, {"all": nest("paths", paths.to_record())}, {"all": np.ones(len(paths), bool)})
        write_paths(
            folder / "paths", stored, {"from": ends[:, 0], "to": ends[:, 1], "duration_ps": paths.durations.round(9)}
        )
        drawing |= {
            "ends": ends,
            "n_frames": paths.n_frames,
            "time": paths.time,
            "values": network.space.values(paths.x),
        }
    write_record(folder / DRAWING, drawing)
