"""The arguments with which the reference programs name a job."""

import argparse
from pathlib import Path

from openmm_bridge import Transition, load_job, propose_job


def job_parser(description: str | None) -> argparse.ArgumentParser:
    """A job file or shipped system, or a folder with a.pdb, b.pdb and gaff2.prmtop, whose job is then proposed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", help="a job, or a folder that holds a.pdb, b.pdb and gaff2.prmtop")
    parser.add_argument("--temperature", type=float, help="in K, in place of the job's")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def transition_of(options: argparse.Namespace) -> Transition:
    folder = Path(options.job)
    if not (folder / "gaff2.prmtop").is_file() or (folder / "job.toml").is_file():
        return load_job(options.job).transition
    temperature = f"{options.temperature} K" if options.temperature else None
    forcefield = [str(folder / "gaff2.prmtop")]
    return propose_job(folder / "a.pdb", folder / "b.pdb", forcefield=forcefield, temperature=temperature).transition
