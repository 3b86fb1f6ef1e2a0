import mdtraj
import numpy as np
from water import write_job

import openmm_bridge as bridge

TINY = """horizon = "0.1 ps"

[training]
rounds = 2
paths = 2
equilibration = 1

[sampling]
n_paths = 2
batch_size = 2
equilibration = 1
"""


def test_a_box_of_water_goes_through_training_sampling_and_writing(tmp_path):
    job, lines = bridge.load_job(write_job(tmp_path, 1.5, TINY)), []
    results = bridge.run(job, tmp_path / "run", bridge.Request("sample"), say=lines.append)
    assert [line.split(":")[0] for line in lines] == ["Engine", "Estimated time"]
    assert "batched" in lines[0]
    assert np.isfinite(results.controlled.log_weights).all()
    assert results.controlled.log_weights.all()
    frames = mdtraj.load(tmp_path / "run" / "controlled.h5")
    assert (len(frames), frames.n_residues > 50) == (22, True)
    np.testing.assert_allclose(frames.unitcell_lengths, 1.5, atol=1e-5)
    bonds = [(first.index, second.index) for first, second in frames.topology.bonds]
    assert mdtraj.compute_distances(frames, bonds, periodic=False).max() < 0.2  # molecules are whole
    assert (tmp_path / "run" / "report.html").exists()
