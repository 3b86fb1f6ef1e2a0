"""Barriers, temperature series and tables of molecules."""

import csv
import json
import math
import shutil

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import constants
from toys import chain_terms

import openmm_bridge as bridge
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.network.change import change_of

FURFURAL = str(find_job("furfural").with_name("furfural.xml"))
HOSTILE = '=1+1 <b>"x"'


def test_a_series_gives_the_height_of_a_known_barrier(command, chain_run, tmp_path):
    folder = shutil.copytree(chain_run, tmp_path / "run")
    status, printed, _ = command(
        "run", folder, "--temperature", "300 K", "--temperature", "240 k", "--temperature", "-73.15 °C"
    )
    summary = json.loads((folder / "summary.json").read_text())
    rate, series = summary["rate"], summary["series"]
    assert (status, series["temperatures_kelvin"], series["per_second"][0]) == (0, [300, 240, 200], rate["per_second"])
    rt = constants.R * 300 / 4184
    assert rate["barrier_kcal_per_mol"] == pytest.approx(
        rt * math.log(constants.k * 300 / constants.h / rate["per_second"])
    )

    # The torsion's own terms give its distribution, so the flux over its crests is known up to a constant factor.
    kelvin, angles = np.array(series["temperatures_kelvin"]), np.linspace(np.pi / 2, 3 * np.pi / 2, 2001)
    energy = sum(k * (1 + np.cos(n * angles - phase)) for n, phase, k in chain_terms())
    density = np.exp(-1e3 * energy / constants.R / kelvin[:, None])
    flux = np.sqrt(kelvin) * (density[:, 0] + density[:, -1]) / density.sum(1)
    expected = -np.polyfit(1 / kelvin, np.log(flux / kelvin), 1)[0] * constants.R / 4184
    assert abs(series["enthalpy_kcal_per_mol"] - expected) < 4 * series["enthalpy_standard_error_kcal_per_mol"] < 0.6

    order = [printed.index(words) for words in ("ΔG‡", "Half-life", "ΔH‡", "sampling alone", "Channel 0", "Control:")]
    assert order == sorted(order)
    assert "Eyring plot" in (folder / "report.html").read_text()
    assert command("run", folder)[0] == 0
    assert json.loads((folder / "summary.json").read_text())["series"] == series


def test_another_temperature_gets_a_folder_of_its_own(command, chain_run, tmp_path):
    folder = shutil.copytree(chain_run, tmp_path / "run")
    assert command("train", folder, "--temperature", "350 K", "--control", folder / "control.npz")[0] == 0
    assert bridge.load_job(tmp_path / "runs" / "run-350K").transition.bath.temperature == 350
    assert command("train", folder, "--temperature", "300 K", "--temperature", "350 K")[0] == 2


@pytest.mark.parametrize(
    ("name", "words", "symmetry", "bonds"),
    [
        ("dimethylbiphenyl", "rotation about the axis C", "mirror", 1),
        ("cyclohexane", "a flip of the ring C", "copy", 6),
        ("proline", "rotation about the amide bond C–N (omega", None, 1),
    ],
)
def test_what_moves_is_named(name, words, symmetry, bonds):
    change = change_of(bridge.load_job(name).transition)
    assert (change.words[: len(words)], change.symmetry, len(change.bonds)) == (words, symmetry, bonds)


def test_a_table_goes_on_past_failures_keeps_text_as_text_and_resumes_on_dask(command, tmp_path):
    (tmp_path / "t.smi").write_text(f"C1CC broken\nO=Cc1ccco1 {HOSTILE}\nCCO @other\n")
    status, _, message = command("batch", "t.smi", "--forcefield", FURFURAL, "--temperature", "500 K")
    assert (status, "2 of 3 molecules gave no answer" in message) == (3, True)
    with (tmp_path / "runs" / "t" / "results.csv").open(newline="", encoding="utf-8") as file:
        broken, timed, other = csv.DictReader(file)
    assert [row["name"] for row in (broken, timed, other)] == ["broken", f"'{HOSTILE}", "'@other"]
    assert ("cannot be read" in broken["message"], "no template" in other["message"]) == (True, True)
    folder = tmp_path / "runs" / "t" / timed["folder"]
    assert float(timed["half_life_s"]) == json.loads((folder / "summary.json").read_text())["rate"]["half_life_s"]
    page = (folder / "report.html").read_text()
    assert ("<b>" in page, "=1+1 &lt;b&gt;" in page, "with what moves marked" in page) == (False, True, True)

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster, Client(cluster) as client:
        conditions = bridge.Conditions([FURFURAL], "500 K")
        rows = bridge.run_table("t.smi", "runs/t", conditions, bridge.Workplace(client=client))
    assert [row["status"] for row in rows] == ["failed", "timed", "failed"]
    assert rows[1]["per_second"] == float(timed["per_second"])
