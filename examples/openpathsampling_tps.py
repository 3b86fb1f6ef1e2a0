"""Start transition path sampling in OpenPathSampling from an exported path.

python examples/openpathsampling_tps.py RUN_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import mdtraj
import openmm
import openpathsampling as ops
from openpathsampling.engines.openmm import Engine
from openpathsampling.engines.openmm.tools import trajectory_from_mdtraj

import openmm_bridge as bridge
from openmm_bridge.files.export import export

MOVES = 20


def read_path(file):
    with mdtraj.formats.HDF5TrajectoryFile(str(file)) as frames:
        velocities = frames.read().velocities  # mdtraj.load drops them, and OpenPathSampling would then use zeros
    return trajectory_from_mdtraj(mdtraj.load(file), velocities=velocities)


def state_volumes(transition):
    """The run's own two states."""

    def volume(name, region):
        def inside(snapshot):
            return float(region.contains(transition.space.values(snapshot.xyz)))

        return ops.CVDefinedVolume(ops.FunctionCV(name, inside), 0.5, 1.5)

    return [volume(name, region) for name, region in zip(("start", "end"), transition.regions, strict=True)]


def prepare(exported, transition):
    """A path-sampling run whose first path is the first of an export."""
    about = json.loads((exported / "export.json").read_text())
    path = read_path(min(exported.glob("path-*.h5")))
    system = openmm.XmlSerializer.deserialize((exported / "system.xml").read_text())
    integrator = openmm.LangevinMiddleIntegrator(
        about["temperature_kelvin"], about["friction_per_ps"], about["timestep_ps"]
    )
    integrator.setRandomNumberSeed(1)
    options = {"n_steps_per_frame": about["frame_steps"], "n_frames_max": 10_000}
    engine = Engine(path[0].topology, system, integrator, options=options)
    engine.initialize("Reference" if system.getNumParticles() < 100 else "CPU")
    scheme = ops.OneWayShootingMoveScheme(ops.TPSNetwork(*state_volumes(transition)), engine=engine)
    first = scheme.initial_conditions_from_trajectories(path)
    scheme.assert_initial_conditions(first)
    sampler = ops.PathSampling(storage=None, move_scheme=scheme, sample_set=first)
    sampler.allow_refresh = False
    return sampler


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        exported = export(folder, "openpathsampling", Path(scratch, "paths"), limit=1)
        sampler = prepare(exported, bridge.load_job(folder).transition)
    first = sampler.sample_set[0].trajectory
    sampler.run(MOVES)
    last = sampler.sample_set[0].trajectory
    kept = len(set(first) & set(last))
    print(f"After {MOVES} shots the path has {len(last)} frames, and {kept} of them are from the first path.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
