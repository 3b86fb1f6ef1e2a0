"""Job files, their expressions, and the run folder."""

import json
import math
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from sde import shipped, truth

from openmm_bridge.errors import InputError
from openmm_bridge.learning import trainer
from openmm_bridge.sde import load_control, load_job, parse_job, run_job
from openmm_bridge.sde.expressions import Vocabulary
from openmm_bridge.store import FolderStore
from openmm_bridge.workers import Workplace

JOB = """
[sde]
drift = "-rate * x"
diffusion = [[1.0, 0], ["0.3 * cos(x1)", 1.0]]
parameters = { rate = 1.0 }

[bridge]
start = [0, 0]
end = [1, 1]
horizon = 1
steps = 12

[training]
rounds = 4
gradient_steps = 5
"""


def job(old="", new=""):
    assert old in JOB
    return parse_job(tomllib.loads(JOB.replace(old, new)), Path("mine.toml"))


@pytest.mark.parametrize("name", shipped.NAMES)
def test_shipped_drift_is_the_papers(name):
    drifts = {"double": truth.double_well(3), "cox": lambda x: 1 - x, "ornstein": lambda x: -2 * x}
    drifts |= {"muller": truth.muller_brown, "cell": truth.cell}
    found = pickle.loads(pickle.dumps(load_job(shipped.SYSTEMS / name / "job.toml")))
    x = np.random.default_rng(0).uniform(-1, 1, (9, found.bridge.sde.dimension))
    drift = found.bridge.sde.drift(torch.zeros(9, 1), torch.tensor(x))
    assert drift.numpy() == pytest.approx(drifts[name.split("-")[0]](x))
    assert found.name == name
    assert parse_job(tomllib.loads(found.to_toml()), Path("copy.toml")).fingerprint() == found.fingerprint()


EXPRESSIONS = st.recursive(
    st.sampled_from(["x1", "x2", "t", "pi", "k", "2", "0.5"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join)
        | st.tuples(st.sampled_from(["sin({})", "tanh({})", "-({})^2", "({}) / k", "max({}, t)"]), inner).map(
            lambda pair: pair[0].format(pair[1])
        )
    ),
    max_leaves=6,
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(EXPRESSIONS)
def test_expressions_agree_with_python(text):
    t, x = torch.tensor([[0.25]], dtype=torch.float64), torch.tensor([[-1.5, 0.75]], dtype=torch.float64)
    found = Vocabulary(2, {"k": 3}).formula("drift", [text, 0])(t, x)[0, 0].item()
    assert found == pytest.approx(
        eval(text.replace("^", "**"), vars(math) | {"x1": -1.5, "x2": 0.75, "t": 0.25, "k": 3})
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("horizon", "horizont", r"in \[bridge\], unknown key horizont. Did you mean horizon"),
        ("start = [0, 0]", "", "bridge.start is missing"),
        ("rounds = 4", "rounds = -4", r"in \[training\], rounds = -4"),
        ("-rate * x", "-rte * x", "name rte is unknown"),
        ("-rate * x", "x3", "x1 to x2"),
        ("-rate * x", "2 x", "cannot be read"),
        ("-rate * x", "x.sum()", "not allowed"),
        ("-rate * x", "print(x)", "not allowed"),
        ("-rate * x", "x[0]", "not allowed"),
        ("-rate * x", "max(x)", "takes 2 arguments"),
        ("-rate * x", "9^9^9", "not finite"),
        ('"-rate * x"', '["x1"]', "needs 2 entries"),
        ('"-rate * x"', '["x", "x"]', "gives 2 numbers"),
        ("rate = 1.0", "rate = true", "parameter rate"),
        ("rate = 1.0", "rate = [1, 2, 3]", "drift failed"),
        ("rate = 1.0", "t = 1.0", "reserved"),
        ("[[1.0, 0]", "[[0, 0]", "singular"),
        ("end = [1, 1]", "end = { centre = [1, 1], radius = 1 }", "bridge.end must be"),
        ("end = [1, 1]", 'end = "far"', "list of numbers"),
    ],
)
def test_bad_jobs_name_the_file_and_the_cause(old, new, cause):
    with pytest.raises(InputError, match=f"mine.toml: .*{cause}"):
        job(old, new)


def test_files_may_have_a_byte_order_mark_and_must_exist(tmp_path):
    (tmp_path / "a.toml").write_text(JOB, encoding="utf-8-sig")
    assert load_job(tmp_path / "a.toml").fingerprint() == job().fingerprint()
    with pytest.raises(InputError, match="no job file"):
        load_job(tmp_path / "b.toml")


def test_fingerprint_follows_physics_and_training_but_not_paths():
    changed = [job(), job("rate = 1.0", "rate = 2.0"), job("rounds = 4", "rounds = 5"), job("= 12", "= 13")]
    assert len({each.fingerprint() for each in changed}) == 4
    assert job("[training]", "[sampling]\npaths = 9\n[training]").fingerprint() == job().fingerprint()


def test_an_interrupted_run_resumes_to_the_same_files(tmp_path, monkeypatch):
    def interrupt(task, done, total, remark):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    summary, store = run_job(job(), whole, 1, Workplace()), FolderStore(broken / "work")
    for _ in ("training", "sampling"):
        with pytest.raises(KeyboardInterrupt):
            run_job(job(), broken, 1, Workplace(store, progress=interrupt))
    again = run_job(job(), broken, 1, Workplace(store), stages=("sample",))
    assert json.dumps(again | {"seconds": 0}, allow_nan=False) == json.dumps(summary | {"seconds": 0})
    with np.load(whole / "bridges.npz") as first, np.load(broken / "bridges.npz") as second:
        assert first["x"].shape == (4096, 13, 2) and (first["x"][:, -1] == 1).all()
        assert all(np.array_equal(first[key], second[key]) for key in ("t", "x", "log_weight", "format_version"))
        assert np.exp(first["log_weight"]).mean() == pytest.approx(summary["density"]["value"])
    assert (whole / "paths.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="another target"):
        load_control(job("end = [1, 1]", "end = [1, 2]").bridge, whole / "control.npz")


def test_too_few_paths_give_a_problem_and_no_number(tmp_path):
    region = job("end = [1, 1]", "end = { lower = [1, -inf], upper = [inf, inf] }")
    summary = run_job(region, tmp_path, 1, Workplace(), n_paths=20)
    assert "density" not in summary
    assert "No transition probability" in summary["problems"][0] and "more paths" in summary["problems"][0]
    assert any("the box from (1, -inf)" in line for line in region.describe())
