import sys

import pytest
from hypothesis import settings
from toys import chain, write_chain_job

import openmm_bridge as bridge
from openmm_bridge import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def chain_run(tmp_path_factory):
    """A finished run of the toy chain. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("chain")
    results = bridge.run(bridge.load_job(write_chain_job(folder)), folder / "run")
    assert not results.problems
    return folder / "run"


@pytest.fixture(scope="session")
def chain_control():
    return bridge.train(chain(), bridge.TrainingSettings(rounds=30, paths=64, equilibration=40))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a command in an empty folder. Returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["openmm-bridge", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return (stop.value.code, *capsys.readouterr())

    return run
