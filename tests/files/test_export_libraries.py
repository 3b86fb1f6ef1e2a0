"""The exports in deeptime, OpenPathSampling and WESTPA themselves, and the example for each."""

import csv
import json
import re
import runpy
import sys
from types import SimpleNamespace

import mdtraj
import numpy as np
import openmm
import pytest
import torch
from deeptime.markov import GirsanovReweightingEstimator
from openmm import unit
from scipy.special import expit
from toys import ROOT, brute_force, write_chain_job
from westpa.core.states import BasisState

import openmm_bridge as bridge
from openmm_bridge.control.molecular import features_of
from openmm_bridge.control.steering import steering
from openmm_bridge.cores import single_threaded_torch
from openmm_bridge.files.export import export
from openmm_bridge.files.export_deeptime import GirsanovInputs, check_weights, girsanov_inputs
from openmm_bridge.learning.network import ValueNetwork

MILD = "[sampling]\nn_paths = 10240\nbatch_size = 2048\nequilibration = 20\n"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def first_torsion(x):
    return np.degrees(mdtraj.compute_dihedrals(mdtraj.Trajectory(x, None), [[0, 1, 2, 3]])[:, 0])


@pytest.fixture(scope="module")
def transition(chain_run):
    return bridge.load_job(chain_run).transition


@pytest.fixture(scope="module")
def plain(transition):
    """The mean first-passage time of plain dynamics in ps, and its error."""
    rate = brute_force(transition, lambda values: True, 512, 200).rate
    return 1e12 / rate.value, 1e12 * rate.error / rate.value**2


def pumping_control(transition, height=3.0, threshold=5.0):
    """A mild control that owes nothing to training: V steps up by `height` where the torsion holds `threshold` kT."""
    rng = np.random.default_rng(0)
    directions = steering(transition)
    network = ValueNetwork(features_of(transition, directions.space), 2.0, 32, rng)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    with single_threaded_torch():
        for _ in range(500):
            shape = (256, len(directions.space))
            left, angles, momenta = rng.uniform(0, 2, 256), rng.uniform(-3.2, 3.2, shape), rng.normal(0, 2, shape)
            energy = momenta[:, 0] ** 2 / 2 + 5.6 * np.sin(angles[:, 0]) ** 2
            energy += 5.6 * (np.cos(angles[:, 0]).clip(0) ** 2)  # past the top, the work is done
            left, angles, momenta, wanted = (
                torch.tensor(a).float() for a in (left, angles, momenta, height * expit(energy - threshold))
            )
            optimizer.zero_grad()
            (network(left, torch.zeros(256, dtype=int), angles, momenta) - wanted).square().mean().backward()
            optimizer.step()
    return bridge.Control(transition, directions, network, 2.0)


@pytest.fixture(scope="module")
def mild(transition, tmp_path_factory):
    """The paths of a run under a mild control, and their export."""
    folder = tmp_path_factory.mktemp("mild")
    pumping_control(transition).save(folder / "mild.npz")
    request = bridge.Request("sample", control=folder / "mild.npz")
    paths = bridge.run(bridge.load_job(write_chain_job(folder, MILD)), folder / "run", request).controlled
    return paths, GirsanovInputs.load(export(folder / "run", "deeptime"))


def test_deeptimes_reweighted_model_gives_the_brute_force_timescale(mild, plain):
    first_passage = example("deeptime_timescale").first_passage
    (value, error), (biased, biased_error) = first_passage(mild[1]), first_passage(mild[1], weighted=False)
    print(f"plain {plain}, reweighted {value, error}, unweighted {biased, biased_error}")
    assert error < 0.12 * value
    assert abs(value - plain[0]) < 3.5 * np.hypot(error, plain[1])
    assert plain[0] - biased > 8 * np.hypot(biased_error, plain[1])


def test_deeptime_counts_a_whole_path_with_its_weight(mild):
    paths, inputs = mild
    dtrajs = inputs.dtrajs(np.zeros(inputs.g.shape, int))
    estimator = GirsanovReweightingEstimator(inputs.g.shape[1] - 1, "sliding")
    counts = estimator.fit(dtrajs, reweighting_factors=inputs.reweighting_factors).fetch_model().count_matrix
    weights = np.exp(paths.log_weights)
    np.testing.assert_allclose(counts, [[weights[~paths.reactive].sum(), weights[paths.reactive].sum()], [0, 0]])


def test_the_weights_average_one_at_every_time(mild):
    g = mild[1].g[:, 1:]
    assert (np.abs(g.mean(0) - 1) < 4.5 * g.std(0) / np.sqrt(len(g))).all()


def test_the_function_gives_what_the_files_hold(mild):
    paths, saved = mild
    for name, value in vars(girsanov_inputs(paths)).items():
        np.testing.assert_array_equal(value, getattr(saved, name))
    with pytest.raises(bridge.InputError, match="from 0 upward"):
        saved.dtrajs(np.full(saved.g.shape, -1))


def test_even_weights_that_miss_most_of_the_probability_are_refused():
    logs, hits = np.random.default_rng(0).normal(-0.125, 0.5, 1000), np.arange(1000) < 500
    check_weights(logs, hits)
    with pytest.raises(bridge.NotConvergedError, match="should be 1"):
        check_weights(logs - 3, hits)
    with pytest.raises(bridge.NotConvergedError, match="the 0 hits"):
        check_weights(logs, hits & False)


def test_the_deeptime_example_agrees_with_brute_force(chain_run, plain, capsys):
    example("deeptime_timescale").main(chain_run)
    value, error = map(float, re.search(r"Reweighted: .* (\S+) ± (\S+) ps", capsys.readouterr().out).groups())
    assert abs(value - plain[0]) < 3.5 * np.hypot(error, plain[1]) < 0.6 * plain[0]


needs_openpathsampling = pytest.mark.skipif(sys.version_info >= (3, 12), reason="no release installs beside NumPy 2")


@needs_openpathsampling
@pytest.mark.parametrize("stem", ["paths", "controlled"])
def test_openpathsampling_takes_an_exported_path_as_its_first(chain_run, transition, tmp_path, stem):
    out = export(chain_run, "openpathsampling", tmp_path / "out", controlled=stem == "controlled", limit=4)
    first = example("openpathsampling_tps").prepare(out, transition).sample_set[0]
    assert first.ensemble(first.trajectory)
    angles = np.abs(first_torsion(first.trajectory.xyz))
    assert angles[0] >= 150 > angles[1:-1].max() and angles[1:-1].min() > 30 >= angles[-1]
    with mdtraj.formats.HDF5TrajectoryFile(str(chain_run / f"{stem}.h5")) as file:
        stored = file.read()
    (start,) = np.flatnonzero((stored.coordinates == first.trajectory.xyz[0]).all((1, 2)))
    velocities = [frame.velocities.value_in_unit(unit.nanometer / unit.picosecond) for frame in first.trajectory]
    np.testing.assert_array_equal(velocities, stored.velocities[start : start + len(angles)])


@needs_openpathsampling
def test_the_openpathsampling_example_moves_on_from_the_first_path(chain_run, capsys, monkeypatch):
    monkeypatch.setattr("openpathsampling.rng.DEFAULT_RNG", np.random.default_rng(0))
    example("openpathsampling_tps").main(chain_run)
    frames, kept = map(int, re.search(r"has (\d+) frames, and (\d+) of them", capsys.readouterr().out).groups())
    assert kept < frames


@pytest.mark.parametrize("controlled", [False, True])
def test_westpa_reads_the_states(chain_run, tmp_path, controlled):
    out = export(chain_run, "westpa", tmp_path / "out", controlled=controlled, limit=40)
    basis, starts = (BasisState.states_from_file(str(out / name)) for name in ("bstates.txt", "sstates.txt"))
    assert len(basis) == 40 < len(starts)
    assert sum(state.probability for state in basis + starts) == pytest.approx(1, abs=1e-12)
    saved = [openmm.XmlSerializer.deserialize((out / state.auxref).read_text()) for state in starts + basis]
    angles = first_torsion(np.array([state.getPositions(asNumpy=True) / unit.nanometer for state in saved]))
    between = np.abs(angles[: len(starts)])
    assert ((between > 30) & (between < 150)).all() and (np.abs(angles[len(starts) :]) >= 150).all()
    assert all(np.any(state.getVelocities(asNumpy=True) / (unit.nanometer / unit.picosecond)) for state in saved)
    with (out / "variables.csv").open() as file:
        listed = [float(row["variable_0"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(np.degrees(listed), angles, atol=0.01)

    summary, on_the_way = json.loads((chain_run / "summary.json").read_text()), sum(s.probability for s in starts)
    rate = 1e-12 * summary["rate"]["per_second"]
    if controlled:
        assert 0 < on_the_way < rate * summary["training"]["horizon_ps"]
    else:
        durations = np.genfromtxt(chain_run / "paths.csv", delimiter=",", names=True)["duration_ps"] - 0.01
        assert abs(on_the_way / rate - durations.mean()) < 4 * durations.std() / np.sqrt(40)


def test_the_westpa_example_runs_a_segment(chain_run, capsys):
    example("westpa_states").main(chain_run)
    assert re.search(r"50 basis states.*\d+ start states.*A segment from start-", capsys.readouterr().out, re.S)
