"""Run folders and controls that release 0.1.0 wrote, in format version 1.

The archive holds, without their reports, a whole run of the toy chain and two controlled paths of proline with
amber99sbildn.xml. That release built proline's impropers from the sorted atoms.
"""

import csv
import json
import shutil
from pathlib import Path

import mdtraj
import numpy as np
import pytest

import openmm_bridge as bridge


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data" / "runs-0.1.0.tar.xz", tmp_path, filter="data")
    return tmp_path


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("name", "stems"), [("chain", ["controlled", "paths"]), ("proline", ["controlled"])])
def test_a_folder_is_reported_and_exported_whole(released, name, stems):
    folder = released / name
    assert json.loads((folder / "run.json").read_text())["format_version"] == 1
    page = bridge.write_report(folder).read_text(encoding="utf-8")
    assert "not shown" not in page
    assert ("Converged: the rate" in page) == (name == "chain")
    for stem in stems:
        out = bridge.export(folder, "dcd", controlled=stem == "controlled")
        exported = mdtraj.load(sorted(map(str, out.glob("*.dcd"))), top=out / "topology.pdb")
        np.testing.assert_allclose(exported.xyz, mdtraj.load(folder / f"{stem}.h5").xyz, atol=1e-6)


def test_a_control_steers_as_it_did_and_only_its_own_way(released):
    folder = released / "chain"
    transition = bridge.load_job(folder).transition
    control = bridge.Control.load(folder / "control.npz", transition)
    paths = bridge.sample(transition, control, 64, bridge.SamplingSettings(batch_size=64, equilibration=20))
    before = np.array([-float(row["log_weight"]) for row in rows(folder / "controlled.csv")])
    assert paths.hit_fraction > 0.9
    assert abs(paths.mean_cost - before.mean()) < 4 * before.std() * np.hypot(len(before) ** -0.5, 64**-0.5)
    parts = transition.system, transition.topology, transition.space.variables
    with pytest.raises(bridge.InputError, match="trained to leave trans"):
        bridge.Control.load(folder / "control.npz", bridge.Transition(*parts, transition.end, transition.start))


def test_a_run_is_extended(released):
    folder = released / "chain"
    controlled, control = rows(folder / "controlled.csv"), (folder / "control.npz").read_bytes()
    rate, exact = json.loads((folder / "summary.json").read_text())["rate"], len(rows(folder / "paths.csv"))
    frames = (folder / "paths.h5").read_bytes()
    results = bridge.run(bridge.load_job(folder), folder, bridge.Request(controlled_paths=40, paths=exact + 1))
    assert not results.problems
    assert (folder / "control.npz").read_bytes() == control
    assert rows(folder / "controlled.csv")[: len(controlled)] == controlled
    assert (len(results.controlled), len(rows(folder / "paths.csv")) > exact) == (40, True)
    assert (folder / "version-1" / "paths.h5").read_bytes() == frames
    new = results.ensemble.rate
    assert abs(new.per_second - rate["per_second"]) < 4 * np.hypot(new.standard_error, rate["standard_error"])


def test_a_run_with_sorted_impropers_keeps_them_and_its_control_serves_the_present_system(released):
    folder = released / "proline"
    job, before = bridge.load_job(folder), rows(folder / "controlled.csv")
    fingerprint = json.loads((folder / "run.json").read_text())["identity"]["job"]
    assert job.transition.fingerprint() != fingerprint
    assert bridge.Control.load(folder / "control.npz", job.transition).horizon == 0.2
    paths = bridge.run(job, folder, bridge.Request("sample", controlled_paths=4)).controlled
    assert (len(paths), paths.transition.fingerprint()) == (4, fingerprint)
    assert rows(folder / "controlled.csv")[:2] == before
