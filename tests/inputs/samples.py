"""Alanine dipeptide's files, and ways to write them again as other programs would."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import openmm
from build import peptide, write_pdb
from openmm import app, unit

from openmm_bridge.inputs.job import Job, load_job
from openmm_bridge.inputs.locate import find_job

ALANINE = find_job("alanine-dipeptide").parent
JOB, START, END = ((ALANINE / name).read_text() for name in ("job.toml", "c7eq.pdb", "c7ax.pdb"))
PRMTOP = Path(__file__).parent / "data" / "alanine.prmtop"


def load(folder: Path, job: str = JOB, start: str = START, end: str = END) -> Job:
    for name, text in (("job.toml", job), ("c7eq.pdb", start), ("c7ax.pdb", end)):
        (folder / name).write_bytes(text.encode())
    return load_job(folder / "job.toml")


def edited(text: str, *pairs: tuple[str, str]) -> str:
    for old, new in pairs:
        assert old in text, old
        text = text.replace(old, new)
    return text


def with_system(keys: str, job: str = JOB) -> str:
    return edited(job, ('forcefield = ["amber14-all.xml"]\nconstraints = "hbonds"', keys))


def with_variable(line: str) -> str:
    return edited(JOB, ("[variables]\n", f"[variables]\n{line}\n"))


def atom_lines(pdb: str) -> list[str]:
    return [line for line in pdb.splitlines(keepends=True) if line.startswith(("ATOM", "HETATM"))]


def each_atom(pdb: str, change: Callable[[str], str]) -> str:
    atoms = set(atom_lines(pdb))
    return "".join(change(line) if line in atoms else line for line in pdb.splitlines(keepends=True))


def shuffled(pdb: str, seed: int = 0) -> str:
    return "".join(np.random.default_rng(seed).permutation(atom_lines(pdb)))


def renamed(pdb: str, names: dict[str, str]) -> str:
    """`names` maps "ALA H" to the new name of that atom."""

    def rename(line: str) -> str:
        name = names.get(f"{line[17:20]} {line[12:16].strip()}")
        return line if name is None else line[:12] + (name if len(name) == 4 else f" {name:<3}") + line[16:]

    return each_atom(pdb, rename)


def renumbered(pdb: str, offset: int) -> str:
    return each_atom("".join(atom_lines(pdb)), lambda line: f"{line[:22]}{int(line[22:26]) + offset:4d}{line[26:]}")


def mirrored(pdb: str) -> str:
    return each_atom(pdb, lambda line: f"{line[:30]}{-float(line[30:38]):8.3f}{line[38:]}")


def peptide_text(folder: Path, sequence: list[str], torsions: dict[str, float], relax: bool = True) -> str:
    write_pdb(folder / "built.pdb", *peptide(sequence, torsions, relax=relax))
    return (folder / "built.pdb").read_text()


def energy(system: openmm.System, positions) -> float:
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(positions)
    context.computeVirtualSites()
    return context.getState(getEnergy=True).getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)


def energies(job: Job) -> list[float]:
    return [energy(job.transition.system, positions) for positions in job.transition.structures]


def plain_system(*files: str, **arguments) -> tuple[openmm.System, list[float]]:
    """What OpenMM makes of the clean files by itself, and its energy for each of them."""
    pdbs = [app.PDBFile(str(ALANINE / name)) for name in ("c7eq.pdb", "c7ax.pdb")]
    system = app.ForceField("amber14-all.xml", *files).createSystem(
        pdbs[0].topology, constraints=app.HBonds, **arguments
    )
    return system, [energy(system, pdb.positions) for pdb in pdbs]
