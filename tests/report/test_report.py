"""The report of every kind of run, read as a browser would parse it."""

import base64
import json
import re
import shutil
import tomllib
import tracemalloc
from html.parser import HTMLParser
from xml.etree import ElementTree

import mdtraj
import numpy as np
import openmm
import pytest
import tables
import tomli_w
from matplotlib import image
from toys import write_chain_job
from typer.testing import CliRunner

import openmm_bridge as bridge
from openmm_bridge.cli import app
from openmm_bridge.files.export import export
from openmm_bridge.files.reading import SavedRun
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.pipeline import summary as summaries
from openmm_bridge.report.figures_paths import _copies
from openmm_bridge.report.page import write_report
from openmm_bridge.report.paths import Axis, sample_paths
from openmm_bridge.sde.job import load_job as load_sde_job
from openmm_bridge.store import write_record

BRIEF = (
    "[training]\nrounds = 1\npaths = 4\nequilibration = 4\n[sampling]\nn_paths = 4\nbatch_size = 4\nequilibration = 2\n"
)
HOSTILE = ["</script><script>", "=1+1", "$x^$"]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text, self.player = [], "", None
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.ids = [
            attributes["id"] for tag, attributes in self.tags if tag in ("section", "div") and "id" in attributes
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        tag, attributes = self.tags[-1] if self.tags else ("", {})
        if attributes.get("id") == "player" and data.strip():
            self.player = json.loads(data)
        elif tag not in ("script", "style"):
            self.text += data + " "

    def figure(self, description):
        """The pieces of text in a figure."""
        (source,) = (a["src"] for tag, a in self.tags if tag == "img" and description in a["alt"])
        svg = ElementTree.fromstring(base64.b64decode(source.split(",")[1]))
        return [element.text for element in svg.findall(".//{*}text")]


def reported(folder):
    write_report(folder)
    return Page(folder)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def run(chain_run, tmp_path):
    return shutil.copytree(chain_run, tmp_path / "run", ignore=shutil.ignore_patterns("work", "report.html"))


def restate(run, variables):
    """Describe the same paths by other variables, the first of which is the torsion a, and by hostile state names."""
    job = tomllib.loads((run / "job.toml").read_text())
    job["variables"] = variables
    for name, state in zip(HOSTILE, list(job["states"]), strict=False):
        job["states"][name] = job["states"].pop(state)
        job["states"][name][next(iter(variables))] = job["states"][name].pop("a")
    job["transition"] |= {"from": HOSTILE[0], "to": HOSTILE[1]}
    (run / "job.toml").write_text(tomli_w.dumps(job))
    transition = bridge.load_job(run).transition
    edit(run / "run.json", lambda manifest: manifest["identity"].update(job=transition.fingerprint()))

    def describe(summary):
        summary["job"] = summaries.of_system(transition)
        for channel in summary["ensemble"]["channels"]:
            channel["centre"] = dict.fromkeys(variables, 0.3)

    edit(run / "summary.json", describe)
    values, surface = transition.space.values(mdtraj.load(run / "paths.h5").xyz), {}
    for n in range(min(len(variables), 6)):
        counts, edges = np.histogram(values[:, n], 20)
        surface |= {f"centres/{n}": (edges[1:] + edges[:-1]) / 2, f"profile/{n}": np.log(counts.max() / (counts + 1))}
        if n:
            counts = np.histogram2d(values[:, 0], values[:, n], 20)[0]
            surface[f"plane/0-{n}"] = np.log(counts.max() / np.where(counts > 0, counts, np.nan))
    write_record(run / "free_energy.npz", surface)


def test_a_run_ends_with_a_whole_report_that_needs_no_other_file(chain_run):
    page, summary = Page(chain_run), json.loads((chain_run / "summary.json").read_text())
    assert page.ids == [
        "answer",
        "rate",
        "paths",
        "watch",
        "channels",
        "durations",
        "methods",
        "verdict",
        "comparison",
        "training",
        "checks",
    ]
    assert "Converged: the rate passed every check" in page.text
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert links and all(link.startswith("data:image/") for link in links)
    assert not re.search(r"https?:|url\(|@import", page.source)
    found = re.search(r"Rate\s+(\S+) × 10(\S+)\s+/s\s+95%: (\S+) × 10(\S+) to (\S+) × 10(\S+)", page.text).groups()
    digits = [part.translate(str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")) for part in found]
    shown = [float(f"{value}e{power}") for value, power in zip(digits[::2], digits[1::2], strict=True)]
    assert shown == pytest.approx([summary["rate"]["per_second"], *summary["rate"]["interval_95"]], rel=0.005)
    assert {"trans", "cis", "Free energy (kJ/mol)", "Exact paths", "Controlled paths"} <= set(page.figure("space"))
    assert {"Exact, channel 0", "Exact, channel 1"} <= set(page.figure("crossing times"))
    assert all(check["name"] in page.text for check in summary["checks"])


def test_the_player_shows_real_paths_of_each_channel_unmirrored(chain_run):
    player, whole = Page(chain_run).player, mdtraj.load(chain_run / "paths.h5")
    table = np.genfromtxt(chain_run / "paths.csv", delimiter=",", names=True, dtype=None)
    assert sorted(map(sorted, player["molecule"]["bonds"])) == [[0, 1], [1, 2], [2, 3], [3, 4]]
    rows = [table[int(clip["name"].split()[2])] for clip in player["clips"] if clip["name"].startswith("Exact")]
    assert {row["channel"] for row in rows} == set(table["channel"])
    for row, clip in zip(rows, player["clips"], strict=False):
        path = whole[row["first_frame"] : row["first_frame"] + row["n_frames"]]
        path = path[np.abs(path.time[:, None] - clip["time"]).argmin(0)]
        expected = mdtraj.compute_dihedrals(path, [[0, 1, 2, 3]])[:, 0]
        drawn = mdtraj.compute_dihedrals(mdtraj.Trajectory(np.array(clip["positions"]) / 1000, None), [[0, 1, 2, 3]])
        for angles in (drawn[:, 0], np.radians(clip["values"])[:, 0]):
            np.testing.assert_allclose(np.exp(1j * angles), np.exp(1j * expected), atol=0.03)


def test_a_line_through_the_end_of_a_period_does_not_cross_the_picture():
    angle, length = Axis("a", "°", 1, 360), Axis("d", "nm", 1, 0)
    lines = _copies(np.array([[170.0, 0], [-175, 500], [-160, 0]]), (angle, length))
    assert sorted(line.tolist() for line in lines) == [
        [[-190, 0], [-175, 500], [-160, 0]],
        [[170, 0], [185, 500], [200, 0]],
    ]


@pytest.mark.parametrize("checks", [None, [{"name": "Drift", "value": None, "limit": 3.5, "passed": False}]])
def test_a_run_that_did_not_converge_shows_no_rate_even_beside_old_files(run, checks):
    def fail(summary):
        del summary["rate"], summary["reverse_rate"], summary["ensemble"], summary["checks"]
        summary["problems"]["ensemble"] = ["The rate is still <drifting>."]
        summary |= {"checks": checks} if checks else {}

    edit(run / "summary.json", fail)
    page = reported(run)
    assert "Not converged: this run gives no rate" in page.text and "still <drifting>" in page.text
    assert not {"rate", "channels"} & set(page.ids) and not re.search(r"/s\b|kJ/mol|Exact", page.text)
    assert not {"Exact paths", "Free energy (kJ/mol)"} & set(page.figure("space"))
    assert ("not measurable" in page.text) == bool(checks)


def test_a_warning_stands_beside_a_sound_rate(run):
    edit(run / "summary.json", lambda summary: summary["problems"].update(ensemble=["The budget ran out."]))
    page = reported(run)
    assert "has a warning" in page.text and "The budget ran out." in page.text and "rate" in page.ids


@pytest.mark.parametrize("count", [1, 7])
def test_any_variables_are_shown_and_their_names_stay_text(run, tmp_path, count):
    variables = {
        HOSTILE[2]: {"torsion": [0, 1, 2, 3]},
        HOSTILE[1]: {"distance": [0, 3]},
        HOSTILE[0]: {"angle": [0, 1, 2]},
    }
    variables |= {f"d{a}{b}": {"distance": [a, b]} for a, b in ((0, 4), (1, 4), (0, 2), (2, 4))}
    restate(run, dict(list(variables.items())[:count]))
    page = reported(run)
    assert [tag for tag, _ in page.tags].count("script") == 2
    assert f"{HOSTILE[0]} → {HOSTILE[1]}" in page.text
    assert [axis["name"] for axis in page.player["axes"]] == list(variables)[:count]
    assert {*HOSTILE[:2], "$x^$ (°)"} <= set(page.figure("space"))
    if count == 1:
        assert "Time since leaving the start state (ps)" in page.figure("space")
    else:
        assert {f"{HOSTILE[0]} (°)", "d02 (nm)"} <= set(page.figure("other variables"))
    for to in ("dcd", "westpa"):
        out = export(run, to, tmp_path / to, limit=2)
        text = "".join(file.read_text() for file in out.iterdir() if file.suffix in (".csv", ".txt"))
        assert text and not any(name in text for name in HOSTILE)
        assert [state["name"] for state in json.loads((out / "export.json").read_text())["states"]] == HOSTILE[:2]


def test_each_early_stage_of_a_periodic_system_has_its_report(tmp_path):
    job = write_chain_job(tmp_path, 'horizon = "0.3 ps"\n' + BRIEF)
    system = openmm.XmlSerializer.deserialize((tmp_path / "system.xml").read_text())
    system.setDefaultPeriodicBoxVectors((3, 0, 0), (0, 3, 0), (0, 0, 3))
    system.getForce(0).setUsesPeriodicBoundaryConditions(True)
    (tmp_path / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    out, alone = tmp_path / "run", bridge.Workplace(threads=1)
    bridge.run(bridge.load_job(job), out, bridge.Request("train"), alone)
    assert Page(out).ids == ["verdict", "molecule-drawing", "training"] and "Training stalled" in Page(out).text
    bridge.run(bridge.load_job(job), out, bridge.Request("sample"), alone)
    page = Page(out)
    assert {"paths", "watch", "comparison"} <= set(page.ids) and "rate" not in page.ids
    hits = np.loadtxt(out / "controlled.csv", delimiter=",", skiprows=1, usecols=3)
    names = [clip["name"].split() for clip in page.player["clips"]]
    assert [name[3] for name in names] == ["(hit)" if hits[int(name[2])] else "(failed)" for name in names]
    assert "(failed)" in [name[3] for name in names]
    exported = export(out, "xtc", controlled=True)
    assert (mdtraj.load(exported / "path-000000.xtc", top=out / "topology.pdb").unitcell_lengths == 3).all()


def test_a_sound_run_that_stopped_early_says_how_to_go_on(run):
    edit(run / "summary.json", lambda s: [s.pop(name) for name in ("rate", "reverse_rate", "ensemble", "checks")])
    assert re.search(r"No rate yet\. Controlled paths are drawn;\s+openmm-bridge run", reported(run).text)


def test_an_sde_run_has_its_report(tmp_path):
    table = tomllib.loads(find_job("ornstein-uhlenbeck").read_text())
    table["bridge"]["steps"] = 20
    table |= {"training": {"rounds": 2}, "sampling": {"paths": 1024}}
    (tmp_path / "sde.toml").write_text(tomli_w.dumps(table))
    job, out = load_sde_job(tmp_path / "sde.toml"), tmp_path / "run"
    bridge.run(job, out, bridge.Request("train"))
    assert Page(out).ids == ["verdict", "training"] and "No result yet" in Page(out).text
    density = bridge.run(job, out).summary["density"]
    page = Page(out)
    assert page.ids == ["verdict", "density", "paths", "watch", "comparison", "training"]
    assert f"{density['log_value']:.4f}" in page.text
    with np.load(out / "bridges.npz") as bridges:
        np.testing.assert_allclose(page.player["clips"][1]["values"], bridges["x"][1], rtol=1e-3)
        by_columns = {name: np.asfortranarray(bridges[name]) for name in ("t", "x", "log_weight")}
    write_record(out / "bridges.npz", by_columns)  # as numpy lays out the paths of one dimension
    assert reported(out).player == page.player
    with pytest.raises(bridge.InputError, match="no atoms"):
        export(out)


def test_missing_files_cost_only_their_figures(run):
    (run / "controlled.h5").unlink()
    (run / "free_energy.npz").unlink()
    page = reported(run)
    assert "controlled paths are not shown" in page.text and "free energy is not shown" in page.text
    assert "rate" in page.ids and "Exact paths" in page.figure("space")


def test_the_report_and_its_memory_do_not_grow_with_the_paths(run):
    def measure(count):
        """With `count` exact paths, of two frames each."""
        with tables.open_file(run / "paths.h5", "a") as file:
            for node in (file.root.coordinates, file.root.time):
                frames = np.concatenate([node[:2]] * count)
                node.truncate(0)
                node.append(frames)
        lines = (f"{n},{2 * n},2,0.01,0,0\n" for n in range(count))
        (run / "paths.csv").write_text("path,first_frame,n_frames,duration_ps,group,channel\n" + "".join(lines))
        tracemalloc.start()
        sample_paths(SavedRun.open(run), "exact", [Axis("", "", 1, 0)] * 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([peak, write_report(run).stat().st_size])

    few = measure(10_000)
    assert (measure(100_000) < 1.2 * few).all()


def test_the_command_saves_a_picture_but_replaces_none(run, tmp_path):
    arguments = ["report", str(run), "--picture", str(tmp_path / "paths.png")]
    assert "report.html" in CliRunner().invoke(app, arguments).output
    assert image.imread(tmp_path / "paths.png").shape[1] == 1600
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)
