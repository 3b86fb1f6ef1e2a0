"""The command line. Heavy libraries are imported only by the commands that use them."""

import atexit
import errno
import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from openmm_bridge.errors import BridgeError, InputError, NotConvergedError
from openmm_bridge.inputs.locate import read_text, shipped_jobs, stem_of
from openmm_bridge.pipeline.choosing import RUNS, Arguments

app = typer.Typer(
    help="Learned paths, the exact transition-path ensemble and a rate, for rare transitions in OpenMM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_THREAD_VARIABLES = ("OPENMM_CPU_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How torch, OpenMM, threads and the loader of libraries say so. None of them raises MemoryError.
_NO_MEMORY = ("can't allocate memory", "out of memory", "bad_alloc", "can't start new thread", "failed to map segment")

JobName = Annotated[str | None, typer.Argument(metavar="JOB", help="A job file, a run folder or a shipped system.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Start = Annotated[Path | None, typer.Option(help="In place of a job: the structure to start from.")]
End = Annotated[Path | None, typer.Option(help="The structure to reach. Without it, the slow motions are found.")]
Smiles = Annotated[str | None, typer.Option(help="In place of a job: a molecule, whose slow motions are found.")]
ForceField = Annotated[
    list[str] | None, typer.Option(help="Without a job: a name such as openff-2.2.1, or a file. Repeat for several.")
]
Temperatures = Annotated[
    list[str] | None, typer.Option("--temperature", help='Such as "310 K". Given several times, it makes a series.')
]
Solvent = Annotated[
    str | None, typer.Option(help="none; water, chloroform, dmso and so on, as a continuum; or tip3p, as a box.")
]
Refine = Annotated[str | None, typer.Option(help="A better potential to refine the rate to: gfn2.")]
Seed = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same results.  [default: 0]")]
Threads = Annotated[int | None, typer.Option(min=1, help="Cores to use.  [default: all]")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run batches.")]


def _limit_libraries(threads: int) -> None:
    """Size the pools of threads that libraries keep for themselves, PME's among them. They read this as they load."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))


def _add_stage(name: str, last_stage: str, description: str) -> None:
    @app.command(name, help=description)
    def stage(
        job: JobName = None,
        out: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/NAME]")] = None,
        seed: Seed = None,
        paths: Annotated[
            int | None, typer.Option(min=1, max=10**9, help="How many paths the last stage gives.")
        ] = None,
        precision: Annotated[float | None, typer.Option(min=1e-4, max=0.5, help="The rate's relative error.")] = None,
        control: Annotated[Path | None, typer.Option(help="A saved control.npz to use, in place of training.")] = None,
        smiles: Smiles = None,
        start: Start = None,
        end: End = None,
        forcefield: ForceField = None,
        solvent: Solvent = None,
        temperatures: Temperatures = None,
        slower_than: Annotated[
            str | None, typer.Option(help='Wells that interconvert faster than this, such as "40 ps", are one state.')
        ] = None,
        refine: Refine = None,
        keep_solvent: Annotated[
            bool, typer.Option("--keep-solvent", help="In a box, save every path whole, and not the solute alone.")
        ] = False,
        threads: Threads = None,
        scheduler: Scheduler = None,
    ) -> None:
        if threads:
            _limit_libraries(threads)
        first, further = (temperatures[0], temperatures[1:]) if temperatures else (None, [])
        loaded, folder = Arguments(job, smiles, start, end, forcefield, first, solvent).load()
        print(*loaded.describe(), sep="\n", flush=True)

        from openmm_bridge.cores import cores
        from openmm_bridge.pipeline.stages import Request, run
        from openmm_bridge.progress import shown_progress
        from openmm_bridge.report.verdict import findings
        from openmm_bridge.workers import Workplace, connected

        controlled, exact = (paths, None) if last_stage == "sample" else (None, paths)
        request = Request(
            last_stage, seed, controlled, exact, precision, control, slower_than, further, keep_solvent, refine
        )
        with connected(scheduler) as client, shown_progress() as progress:
            workplace = Workplace(threads=threads or cores(), client=client, progress=progress)
            results = run(loaded, out or folder, request, workplace, lambda line: print(line, flush=True))
        print("", *findings(results.summary), f"Written to {out or folder}", sep="\n")
        if results.problems:
            raise NotConvergedError("\n".join(results.problems))


_add_stage("run", "ensemble", "Run every stage, picking up where the folder left off.")
_add_stage("network", "network", "Find the slow motions and their kinetic network, and stop there.")
_add_stage("train", "train", "Learn the control.")
_add_stage("sample", "sample", "Draw controlled paths, training first if need be.")
_add_stage("ensemble", "ensemble", "Draw the exact paths and the rate, after any earlier stage that is missing.")
_add_stage("rate", "rate", "Draw the exact paths and the rate, and train a control only if they need one.")


@app.command()
def batch(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A .smi, CSV or SDF file of molecules.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for results.csv and the runs.  [default: runs/NAME]")
    ] = None,
    forcefield: ForceField = None,
    solvent: Solvent = None,
    temperature: Annotated[str | None, typer.Option(help='Such as "310 K".')] = None,
    refine: Refine = None,
    seed: Seed = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Time the slowest motion of each molecule of a table, into one CSV file."""
    from openmm_bridge.cores import cores
    from openmm_bridge.pipeline.table import FAILED, RESULTS, Conditions, run_table
    from openmm_bridge.progress import shown_progress
    from openmm_bridge.workers import Workplace, connected

    out = out or RUNS / stem_of(table)
    with connected(scheduler) as client, shown_progress() as progress:
        workplace = Workplace(threads=threads or cores(), client=client, progress=progress)
        rows = run_table(table, out, Conditions(forcefield, temperature, solvent, seed or 0, refine), workplace)
    print(f"Written to {out / RESULTS}")
    if failed := sum(row["status"] == FAILED for row in rows):
        raise NotConvergedError(f"{failed} of {len(rows)} molecules gave no answer. The table says why.")


@app.command()
def check(
    job: JobName = None,
    smiles: Smiles = None,
    start: Start = None,
    end: End = None,
    forcefield: ForceField = None,
    solvent: Solvent = None,
    temperatures: Temperatures = None,
) -> None:
    """Show what was understood, and run nothing long."""
    loaded, _ = Arguments(
        job, smiles, start, end, forcefield, temperatures[0] if temperatures else None, solvent
    ).load()

    from openmm_bridge.cores import cores
    from openmm_bridge.inputs.job import Job
    from openmm_bridge.pipeline import resources
    from openmm_bridge.settings import STAGES, StageSettings

    lines = loaded.describe()
    if isinstance(loaded, Job):
        settings = StageSettings.from_tables(loaded.options)
        engine = loaded.system.choose_engine(confirm=False)
        lines.append(f"Engine: {engine.name}; {engine.reason}")
        lines.append(resources.time_line(loaded.system, settings, engine, STAGES, cores()))
    else:
        from openmm_bridge.pipeline.sde_resources import sde_time_line

        lines.append(sde_time_line(loaded, loaded.n_paths, cores()))
    print(*lines, sep="\n")


@app.command()
def report(
    folder: Folder,
    picture: Annotated[Path | None, typer.Option(help="Also save the figure of the paths, as a new PNG file.")] = None,
) -> None:
    """Write a run's report.html anew, from the files of its folder."""
    from openmm_bridge.report.page import write_report

    print(f"Written to {write_report(folder, picture)}")


@app.command()
def export(
    folder: Folder,
    to: Annotated[
        str, typer.Option("--format", help="xtc, dcd, netcdf, pdb, deeptime, openpathsampling or westpa.")
    ] = "xtc",
    out: Annotated[Path | None, typer.Option(help="A new folder.  [default: DIR/export/KIND-FORMAT]")] = None,
    controlled: Annotated[bool, typer.Option("--controlled", help="The controlled paths, not the exact ones.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="How many paths.  [default: all; 50 for westpa]")] = None,
    solvated: Annotated[bool, typer.Option("--solvated", help="In a box, the paths that kept their solvent.")] = False,
) -> None:
    """Write a run's paths as trajectory files, or as the inputs of another rate tool."""
    from openmm_bridge.files.export import export as export_paths

    print(f"Written to {export_paths(folder, to, out, controlled=controlled, limit=limit, solvated=solvated)}")


@app.command()
def systems() -> None:
    """List the shipped systems."""
    for name, path in shipped_jobs().items():
        print(f"{name:28}{read_text(path).splitlines()[0].removeprefix('# ')}")


def _is_lack_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return any(words in str(error) for words in _NO_MEMORY)


def main() -> None:
    # The collector would otherwise spend over a second on the libraries' objects, as they load and as the program ends.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        app()
    except BridgeError as error:
        print(f"{'Not converged' if isinstance(error, NotConvergedError) else 'Error'}: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except Exception as error:
        if _is_lack_of_memory(error):
            cause = "Memory ran out. Allow the job more (see `ulimit -v`), or use fewer --threads or paths at a time"
        elif isinstance(error, OSError):
            cause = str(error)
        else:
            raise
        print(f"Error: {cause}. Finished work is kept; the same command resumes it.", file=sys.stderr)
        sys.exit(InputError.exit_status)
