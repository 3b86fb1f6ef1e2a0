"""A rate from harmonic transition-state theory: python benchmarks/harmonic.py JOB [--temperature 300] [--starts 12]

For a molecule in vacuum or implicit solvent, whose states are ranges of torsions.

1. Dynamics drags the states' torsions from one structure to the other, each by a random way round and at its own time.
2. The string method relaxes each such path. A scan of the torsion would not do: crowded rings bend and lock in it.
3. Eigenvector following takes each top of a string to a saddle, and descent finds the two minima that it joins.
   The search goes on from each new minimum, along its softest modes and by strings to the two structures.
4. Every renaming of like atoms and every mirror image that is the same stereoisomer adds its copies of these.
5. The rate is the reactive flux through this network of minima, over the chance of having last visited the start.

Turning a methyl group by a third gives as many copies of a saddle as of a minimum, so those are not told apart.
A saddle that is missed makes the rate too low: where there are many minima, check that more starts change nothing.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import networkx as nx
import numpy as np
import openmm
from jobs import job_parser, transition_of
from scipy.interpolate import interp1d
from scipy.signal import find_peaks
from scipy.spatial.transform import Rotation
from stationary import Point, Surface, flexible

from openmm_bridge import Torsion, Transition
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import BOLTZMANN, Engine
from openmm_bridge.inputs.matching import Handedness
from openmm_bridge.molecule.symmetry import renamings
from openmm_bridge.variables.space import Space

KCAL = 4.184
STAGES, STEPS_A_STAGE = 300, 20  # of the dragging
IMAGES, ITERATIONS = 48, 3000  # of a string
NUDGE = 0.05  # nm, of all atoms together, from a minimum towards a saddle
SAME = 0.05  # radians, in every torsion


def dragged(
    transition: Transition, system: openmm.System, structures: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Frames from the first of two structures to the torsions of the second."""
    columns = sorted(transition.regions[0].bounds.keys() | transition.regions[1].bounds.keys())
    torsions = [transition.space.variables[column].atoms for column in columns]
    first, last = transition.space.values(structures)
    changes = transition.space.difference(last, first)[columns]
    in_ring = np.array([frozenset(atoms[1:3]) in transition.molecule.ring_torsions for atoms in torsions])
    small = in_ring & (len(torsions) > 2)  # a small ring cannot turn a bond the long way round
    changes = np.where(small | (rng.random(len(columns)) < 0.5), changes, changes - 2 * np.pi * np.sign(changes))
    begins = rng.uniform(0, 0.5, len(columns)) * (len(columns) > 1)
    ends = begins + (0.5 if len(columns) > 1 else 1)

    system, spring = copy.deepcopy(system), openmm.CustomTorsionForce("1000 * (1 - cos(theta - target))")
    spring.addPerTorsionParameter("target")
    for atoms in torsions:
        spring.addTorsion(*atoms, [0.0])
    system.addForce(spring)
    integrator = openmm.LangevinMiddleIntegrator(150, 20, 0.001)
    integrator.setRandomNumberSeed(int(rng.integers(1, 2**31)))
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(structures[0])
    frames = []
    for progress in np.linspace(0, 1.2, STAGES):
        targets = first[columns] + changes * np.clip((progress - begins) / (ends - begins), 0, 1)
        for index, (atoms, target) in enumerate(zip(torsions, targets, strict=True)):
            spring.setTorsionParameters(index, *atoms, [float(target)])
        spring.updateParametersInContext(context)
        integrator.step(STEPS_A_STAGE)
        frames.append(context.getState(getPositions=True).getPositions(True)._value)
    return np.array(frames)


def aligned(path: np.ndarray) -> np.ndarray:
    path = path - path.mean(axis=1, keepdims=True)
    for index in range(1, len(path)):
        path[index] = Rotation.align_vectors(path[index - 1], path[index])[0].apply(path[index])
    return path


def evenly_spaced(path: np.ndarray) -> np.ndarray:
    lengths = np.cumsum([0, *np.linalg.norm(np.diff(path, axis=0), axis=(1, 2))])
    return interp1d(lengths, path, axis=0)(np.linspace(0, lengths[-1], IMAGES))


def tops(engine: Engine, path: np.ndarray) -> np.ndarray:
    """The highest images of a string that has relaxed from `path`. Momentum across the string speeds that up."""
    string = evenly_spaced(aligned(path))
    step = np.zeros_like(string)
    for iteration in range(ITERATIONS):
        tangents = np.gradient(string, axis=0)
        tangents /= np.linalg.norm(tangents, axis=(1, 2), keepdims=True)
        tangents[[0, -1]] = 0
        step = 0.8 * step + np.clip(4e-7 * engine.forces(string), -1e-3, 1e-3)
        step -= tangents * (step * tangents).sum(axis=(1, 2), keepdims=True)
        string += step
        if iteration % 20 == 0 and iteration < ITERATIONS - 200:
            string = evenly_spaced(string if iteration % 500 else aligned(string))
    return string[find_peaks(engine.energies(string), prominence=0.5)[0]]


class Network:
    """Distinct minima and saddles, with atoms labelled, so that no symmetry number is needed."""

    def __init__(self, transition: Transition) -> None:
        self.transition, molecule = transition, transition.molecule
        quartets = [*(rotor.atoms for rotor in molecule.rotors), *molecule.ring_torsions.values()]
        self.space = Space([Torsion(str(atoms), atoms) for atoms in quartets])
        self.folds = np.array(
            [3 if rotor.symmetric else 1 for rotor in molecule.rotors] + [1] * len(molecule.ring_torsions)
        )
        elements = [atom.element for atom in transition.topology.atoms()]
        self.handedness = Handedness(transition.graph, elements, transition.structures[0], None)
        self.orders = list(renamings(transition.graph, elements, molecule.atoms))
        self.minima: list[Point] = []
        self.saddles: list[Point] = []
        self.joined: list[tuple[int, int]] = []  # the minima beside each saddle

    def find(self, point: Point, among: list[Point]) -> int | None:
        for index, other in enumerate(among):
            if abs(other.energy - point.energy) < 1e-2:
                ours, theirs = self.folds * self.space.values(np.array([point.x, other.x]))
                # The hydrogens of a methyl group are not quite a third of a turn apart.
                if (abs(self.space.difference(ours, theirs)) < SAME * self.folds**2).all():
                    return index
        return None

    def _index(self, minimum: Point) -> int:
        if (index := self.find(minimum, self.minima)) is None:
            index = len(self.minima)
            self.minima.append(minimum)
        return index

    def _copies(self, points: list[Point]) -> Iterator[list[Point]]:
        for order in self.orders:
            for mirror in (1, -1):
                images = [self.handedness.restored(mirror * point.x[order]) for point in points]
                if not self.handedness.inverted(images[0]):
                    yield [replace(point, x=x) for point, x in zip(points, images, strict=True)]

    def add(self, saddle: Point, first: Point, second: Point) -> None:
        for top, *ends in self._copies([saddle, first, second]):
            if self.find(top, self.saddles) is None:
                self.saddles.append(top)
                self.joined.append((self._index(ends[0]), self._index(ends[1])))

    def report(self, temperature: float) -> None:
        kt, transition = BOLTZMANN * temperature, self.transition
        values = transition.space.values(np.array([minimum.x for minimum in self.minima]))
        start, end = (region.contains(values) for region in transition.regions)
        connected = np.zeros(len(self.minima), bool)
        for part in map(list, nx.connected_components(nx.Graph(self.joined))):
            connected[part] = start[part].any() and end[part].any()
        if not connected.any():
            raise SystemExit("No chain of saddles joins the states: give more starts.")
        lowest = min(minimum.energy for minimum, inside in zip(self.minima, start, strict=True) if inside)
        zero = max(minimum.log_weight(kt) for minimum in self.minima)
        weights = connected * np.exp([minimum.log_weight(kt) - zero for minimum in self.minima])
        conductances = np.exp([saddle.log_weight(kt) - zero for saddle in self.saddles])
        flux, last_in_start = reactive_flux(self.joined, conductances, start & connected, end & connected)
        for state, chances in zip(transition.states, (last_in_start, 1 - last_in_start), strict=True):
            print(f"From {state.name} at {temperature:g} K: {1e12 * flux / (weights @ chances):.3g} /s")
        between = [
            saddle
            for saddle, (i, j) in zip(self.saddles, self.joined, strict=True)
            if committors_differ(last_in_start, i, j)
        ]
        for title, points in (("Minima", self.minima), ("Saddles on the way", between)):
            heights, counts = np.unique(np.round([(p.energy - lowest) / KCAL for p in points], 2), return_counts=True)
            listed = (f"{count} at {height:.2f}" for height, count in zip(heights[:8], counts, strict=False))
            print(f"{title}, in kcal/mol: {', '.join(listed)}")


def committors_differ(committors: np.ndarray, first: int, second: int) -> bool:
    return abs(committors[first] - committors[second]) > 0.01


def reactive_flux(
    joined: list[tuple[int, int]], conductances: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[float, np.ndarray]:
    """The flux from one set of minima to another, and each minimum's chance of having last visited the first.

    Other minima are eliminated one at a time, which takes no differences: conductances span thirty powers of ten.
    """
    matrix = np.zeros((len(start), len(start)))
    np.add.at(matrix, tuple(np.transpose(joined)), conductances)
    matrix += matrix.T
    exits = {}
    for minimum in np.flatnonzero(~start & ~end):
        np.fill_diagonal(matrix, 0)
        links = matrix[minimum].copy()
        matrix[minimum] = matrix[:, minimum] = 0
        if links.any():
            exits[minimum] = links / links.sum()
            matrix += np.outer(links, exits[minimum])
    chances = start.astype(float)
    for minimum, shares in reversed(exits.items()):
        chances[minimum] = shares @ chances
    return matrix[np.ix_(start, end)].sum(), chances


def with_a_methyl_turned(transition: Transition, x: np.ndarray) -> Iterator[np.ndarray]:
    """A sixth of a turn may lead to another saddle between the same conformers."""
    for rotor in transition.molecule.rotors:
        if rotor.symmetric:
            near, far = x[list(rotor.bond)]
            turn, side = Rotation.from_rotvec(np.pi / 3 * (far - near) / np.linalg.norm(far - near)), list(rotor.side)
            turned = x.copy()
            turned[side] = far + turn.apply(x[side] - far)
            yield turned


class Search:
    def __init__(self, transition: Transition, seed: int) -> None:
        self.transition, self.system, self.rng = transition, flexible(transition.system), np.random.default_rng(seed)
        self.surface, self.network = Surface(self.system), Network(transition)
        self.engine = make_engine(self.system, transition.structures[0], transition.bath)

    def _refine(self, guess: np.ndarray) -> None:
        network, saddle = self.network, self.surface.follow(guess, uphill=1)
        if saddle is None or network.handedness.inverted(saddle.x) or network.find(saddle, network.saddles) is not None:
            return
        first, second = self.surface.minima_beside(saddle)
        if first and second:
            network.add(saddle, first, second)
            for turned in with_a_methyl_turned(self.transition, saddle.x):
                self._refine(turned)

    def between(self, first: np.ndarray, second: np.ndarray) -> None:
        for top in tops(self.engine, dragged(self.transition, self.system, np.array([first, second]), self.rng)):
            self._refine(top)

    def around(self, minimum: Point) -> None:
        softest = self.surface.modes(minimum.x, np.ones(len(minimum.x)))[1][:, :2]
        for direction in (*softest.T, *-softest.T):
            self._refine(minimum.x + NUDGE * direction.reshape(-1, 3))
        for structure in self.transition.structures:
            self.between(minimum.x, structure)


def explore(transition: Transition, starts: int, seed: int) -> Network:
    search = Search(transition, seed)
    for _ in range(starts):
        search.between(*search.rng.permutation(transition.structures))
    searched: list[float] = []  # the energies of minima: copies need no search of their own
    for _ in range(starts):
        new = [each for each in search.network.minima if not np.isclose(each.energy, searched, 0, 1e-2).any()]
        if not new:
            break
        lowest = min(new, key=lambda minimum: minimum.energy)
        searched.append(lowest.energy)
        search.around(lowest)
    return search.network


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument("--starts", type=int, default=12, help="how many strings, and minima to search from")
    options = parser.parse_args()
    question = transition_of(options)
    explore(question, options.starts, options.seed).report(options.temperature or question.bath.temperature)
