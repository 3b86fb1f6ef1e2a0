"""The manual's commands and Python blocks, run as a user would: installed from a wheel, outside the checkout."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toys import ROOT

PAGES = sorted(path.name for path in (ROOT / "docs").glob("*.md"))
MAIN_RUN = "runs/alanine-dipeptide"


class User:
    """A folder to work in, with the package installed beside it from `source`."""

    def __init__(self, folder, source):
        self.home, site = folder / "home", folder / "site"
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
        )
        self.home.mkdir()
        path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = os.environ | {"PYTHONPATH": str(site), "PATH": path}
        assert self.run("python", "-c", "import openmm_bridge; print(openmm_bridge.__file__)").startswith(str(site))

    def run(self, *words):
        done = subprocess.run(words, cwd=self.home, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
        return done.stdout


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    user = User(folder, next(folder.glob("*.whl")))
    user.run("openmm-bridge", "run", "alanine-dipeptide")
    user.megabytes = sum(file.stat().st_size for file in (user.home / MAIN_RUN).rglob("*")) / 1e6
    for name in ("examples", "systems"):
        shutil.copytree(ROOT / name, user.home / name)
    for name, source in (("a.pdb", "ppii.pdb"), ("b.pdb", "alpha_l.pdb")):
        shutil.copy(ROOT / "systems" / "alanine-dipeptide-implicit" / source, user.home / name)
    return user


def test_the_main_job(user):
    summary = json.loads((user.home / MAIN_RUN / "summary.json").read_text())
    assert summary["controlled"]["hit_fraction"] >= 0.95
    assert summary["ensemble"]["n_paths"] >= 1000
    assert summary["rate"]["standard_error"] <= 0.05 * summary["rate"]["per_second"]
    # benchmarks/umbrella.py gives 2.9 µs to 5%, with nothing learned.
    assert abs(summary["rate"]["mfpt_ns"] / 2900 - 1) < 3 * math.hypot(0.05, 0.05)


def test_its_folder_is_small(user):
    assert user.megabytes < 130


def test_its_control_in_a_plain_simulation(user):
    assert float(user.run("python", "examples/controlled_simulation.py", MAIN_RUN).split("%")[0]) >= 95


def test_the_api_example(user):
    rate, error = map(float, re.findall(r"Rate: (\S+) ± (\S+)", user.run("python", "examples/python_api.py"))[0])
    assert 0 < error < 0.051 * rate


@pytest.mark.parametrize("page", PAGES)
def test_page(user, page):
    text = (ROOT / "docs" / page).read_text()
    for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (ROOT / "docs" / target).exists()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    for line in (line for language, block in blocks if language == "sh" for line in block.splitlines()):
        assert user.run("sh", "-c", line)
    if script := "\n".join(block for language, block in blocks if language == "python"):
        user.run("python", "-c", script)


def test_the_readme_shows_only_commands_that_the_manual_runs():
    manual = "".join((ROOT / "docs" / page).read_text() for page in PAGES)
    commands = re.findall(r"openmm-bridge \w[^#\n`]*", "".join((ROOT / "README.md").read_text().split("```")[1::2]))
    assert commands
    assert [command for command in commands if command.strip() not in manual] == []


def test_installing_from_a_git_url(tmp_path):
    user = User(tmp_path, f"git+{ROOT.as_uri()}")
    assert "Engine: batched" in user.run("openmm-bridge", "check", "alanine-dipeptide")
