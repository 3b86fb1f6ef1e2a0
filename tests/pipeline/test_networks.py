"""Runs with no end structure, and jobs with no transition."""

import json
import re

import mdtraj
import networkx as nx
import numpy as np
import pytest
from toys import QUICK, write_chain_job

import openmm_bridge as bridge
from openmm_bridge.network import assembly

ONE_STRUCTURE = """
[system]
xml = "system.xml"

[dynamics]
friction = "5 /ps"
timestep = "5 fs"

[states."<b>"]
structure = "trans.pdb"
"""


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_one_structure_gives_a_network_and_the_paths_of_its_slowest_process(command, tmp_path):
    job, out = write_chain_job(tmp_path, terms=[(2, np.pi, 10.0), (1, 0.0, 1.0)]), tmp_path / "run"
    job.write_text(ONE_STRUCTURE + QUICK)
    status, printed, _ = command("network", job, "--out", out, "--slower-than", "40 PS")
    assert (status, "rate" in summary_of(out)) == (0, False)
    assert "States that last longer than 40 ps: 2" in printed

    assert command("run", out)[0] == 0
    summary = summary_of(out)
    network, rate = summary["network"], summary["rate"]
    assert network["slower_than_ps"] == 40
    assert [state["name"] for state in summary["job"]["states"]] == ["C2_C3 s-trans", "C2_C3 s-cis"]
    assert rate["per_second"] == pytest.approx(network["rates_per_second"][0][1], rel=0.3)
    assert summary["controlled"]["hit_fraction"] > 0.8
    assert list(nx.read_graphml(out / "network" / "graph.graphml")) == [state["name"] for state in network["states"]]
    assert (
        mdtraj.load(out / "network" / "paths.h5").n_atoms == mdtraj.load(out / "network" / "state_1.pdb").n_atoms == 5
    )
    assert bridge.Control.load(out / "control.npz", bridge.load_job(out / "slowest").transition).horizon > 0
    page = (out / "report.html").read_text()
    assert all(words in page for words in ("Kinetic network", "Network: state 0", "The states and the edges"))
    assert command("export", out, "--limit", 2)[0] == 0

    assert command("run", out)[0] == 0
    assert {key: summary_of(out)[key] for key in ("rate", "network")} == {"rate": rate, "network": network}
    with pytest.raises(bridge.InputError, match=r"no \[transition\]"):
        _ = bridge.load_job(out).transition


def test_a_job_with_no_transition_gives_the_network_among_its_states(command, tmp_path):
    job = write_chain_job(tmp_path, terms=[(2, np.pi, 10.0), (1, 0.0, 1.0)], start="<b>")
    job.write_text(re.sub(r"\[transition\].*?to = \"cis\"", "", job.read_text(), flags=re.DOTALL))
    assert command("run", job, "--out", tmp_path / "run")[0] == 0
    summary = summary_of(tmp_path / "run")
    assert [state["name"] for state in summary["network"]["states"]] == ["<b>", "cis"]
    assert [state["name"] for state in summary["job"]["states"]] == ["<b>", "cis"]
    assert "<b>" not in (tmp_path / "run" / "report.html").read_text()


def test_a_molecule_with_no_slow_motion_is_told_so(command, tmp_path):
    write_chain_job(tmp_path, terms=[(3, 0.0, 2.0)])
    status, printed, _ = command("run", "--start", "trans.pdb", "--forcefield", "system.xml")
    assert status == 0
    assert "No motion is slow" in printed
    assert "rate" not in summary_of(tmp_path / "runs" / "trans")
    assert "No motion is slow" in (tmp_path / "runs" / "trans" / "report.html").read_text()


@pytest.mark.parametrize(
    ("time", "words"), [("40", "needs a unit"), ("1 ps", "The least is 5 ps"), ("-1 ns", "above zero")]
)
def test_a_bad_time_is_refused_before_anything_is_written(command, tmp_path, time, words):
    status, _, message = command("run", write_chain_job(tmp_path), "--out", "run", "--slower-than", time)
    assert (status, words in message, (tmp_path / "run").exists()) == (2, True, False)


def test_a_state_that_only_shots_have_reached_is_written_without_a_structure(command, tmp_path, monkeypatch):
    structure, calls = assembly._structure, []

    def missing_for_the_second(*arguments):
        calls.append(structure(*arguments))
        return calls[-1] * (np.nan if len(calls) == 2 else 1)

    monkeypatch.setattr(assembly, "_structure", missing_for_the_second)
    job = write_chain_job(tmp_path)
    assert (
        command("network", "--start", "trans.pdb", "--forcefield", job.with_name("system.xml"), "--out", "out")[0] == 0
    )
    assert [path.name for path in (tmp_path / "out" / "network").glob("*.pdb")] == ["state_0.pdb"]
    assert (tmp_path / "out" / "report.html").exists()
