"""Files that parse, or nearly, and that no job could use."""

import io
import re
import tracemalloc

import pytest
from inputs.samples import START
from openmm import app

from openmm_bridge import InputError, sde
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.inputs.readers import read_structure

WELL = find_job("double-well").read_text()
HUGE = "9" * 400
CHAINED = "\n".join(["p0 = 'x'", *(f"p{n + 1} = 'p{n} + t'" for n in range(2000))])


def replaced(key, value):
    text, count = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}", WELL)
    assert count == 1
    return text


FAULTS = {
    "many steps": (replaced("steps", 10**9), "steps must be at most"),
    "deep lists": (replaced("start", "[" * 2000 + "]" * 2000), "nests"),
    "deep tables": (replaced("start", "{ " + ".".join("a" * 2000) + " = 1 }"), "nests"),
    "long parameter": (replaced("barrier", HUGE), "sde.parameters.barrier holds a number that is too large"),
    "long start": (replaced("start", f"[{HUGE}]"), "bridge.start holds a number that is too large"),
    "endless number": (replaced("steps", "9" * 5000), "too large"),
    "chained parameters": (WELL.replace("barrier = 3.0", f"{CHAINED}\nbarrier = 'p2000'"), "drift"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_job_beyond_all_bounds_gets_a_message_and_little_memory(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    load_job = sde.load_job
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load_job(tmp_path / "job.toml")
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()


def test_huge_numbers_from_python_get_a_message():
    model = sde.Sde(lambda t, x: -x, 1.0, 1)
    for make in (
        lambda: sde.Bridge(model, [int(HUGE)], [0.0], 1.0),
        lambda: sde.Bridge(model, [0.0], [0.0], int(HUGE)),
        lambda: sde.Ball([0.0], int(HUGE)),
    ):
        with pytest.raises(InputError):
            make()


@pytest.mark.parametrize("blank", [".", "?"])
def test_an_mmcif_without_residue_numbers_is_named(tmp_path, blank):
    pdb, text = app.PDBFile(io.StringIO(START)), io.StringIO()
    for residue in pdb.topology.residues():
        residue.id = blank
    app.PDBxFile.writeFile(pdb.topology, pdb.positions, text, keepIds=True)
    (tmp_path / "a.cif").write_text(text.getvalue())
    with pytest.raises(InputError, match=r"a\.cif.*number"):
        read_structure(tmp_path / "a.cif")
