"""A table of molecules, each run by a process of its own into a folder of its own, and gathered in one CSV file."""

import csv
import hashlib
import io
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openmm_bridge.errors import BridgeError, InputError
from openmm_bridge.files.folder import SUMMARY, read_json, write_text
from openmm_bridge.inputs import quantities, smirnoff
from openmm_bridge.inputs.molecule_table import Entry, read_entries
from openmm_bridge.inputs.solvents import solvent_name
from openmm_bridge.proposal.propose import molecule_job
from openmm_bridge.refinement.potentials import require_gfn2
from openmm_bridge.store import FORMAT_VERSION
from openmm_bridge.workers import Workplace

RESULTS, LOG = "results.csv", "log.txt"
THREADS = 2  # that one molecule keeps busy
TIMED, NONE_SLOW, FAILED, WAITING = "timed", "no slow motion", "failed", "waiting"
_OF_RATE = ("barrier_kcal_per_mol", "barrier_kj_per_mol", "half_life_s", "per_second", "standard_error")
_OF_RUN = ("temperature_kelvin", "force_field", "solvent", "message", "seconds", "folder", "format_version")
_OF_REFINED = {"refined_barrier_kcal_per_mol": "barrier_kcal_per_mol", "refined_half_life_s": "half_life_s"}
COLUMNS = ("name", "smiles", "status", "motion", *_OF_RATE, *_OF_REFINED, *_OF_RUN)
Row = dict[str, Any]


@dataclass(frozen=True)
class Conditions:
    """What every molecule of a table shares. None is the default of a single run."""

    forcefield: list[str] | None = None
    temperature: str | None = None
    solvent: str | None = None
    seed: int = 0
    refine: str | None = field(default=None, repr=False)  # it only adds to a run, so it names no other folder

    def check(self, table: Path) -> None:
        """Refuse at once what would fail for every molecule."""
        if self.temperature is not None:
            quantities.TEMPERATURE.parse(self.temperature, "temperature")
        if self.solvent is not None:
            solvent_name(self.solvent)
        if self.refine is not None:
            require_gfn2(self.refine)
        if not self.forcefield or smirnoff.smirnoff_name(self.forcefield[0]):
            smirnoff.toolkit(f"Each molecule of {table}")


def as_text(cell: Any) -> Any:
    """A spreadsheet takes text that begins with one of these signs for a formula, unless a quote comes first."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell


def _folder_name(entry: Entry, conditions: Conditions) -> str:
    """It follows from the molecule and not from its place, so an edited table takes up the runs that it still has."""
    mark = hashlib.sha256(repr((entry, conditions)).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', entry.name)[:40].strip('-') or 'molecule'}-{mark}"


def _run_folder(folder: Path, conditions: Conditions, threads: int) -> Row:
    """A crash, or a lack of memory, ends only this molecule's process."""
    began, options = time.monotonic(), ["--out", str(folder), "--seed", str(conditions.seed), "--threads", str(threads)]
    options += ["--refine", conditions.refine] if conditions.refine else []
    with (folder / LOG).open("a", encoding="utf-8") as log:
        command = [sys.executable, "-m", "openmm_bridge", "run", str(folder / "job.toml"), *options]
        status = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    summary = read_json(folder / SUMMARY) if (folder / SUMMARY).exists() else {}
    row: Row = {"seconds": round(max(time.monotonic() - began, sum(summary.get("seconds", {}).values())))}
    if status:
        lines = (folder / LOG).read_text(encoding="utf-8", errors="replace").strip().splitlines()
        row["message"] = lines[-1] if lines and status > 0 else f"The run was ended by signal {-status}."
    if refined := summary.get("refined"):
        row |= {column: refined[key] for column, key in _OF_REFINED.items()}
    if "rate" in summary:
        return row | {"status": TIMED, "motion": summary["change"]["words"]} | {k: summary["rate"][k] for k in _OF_RATE}
    if status:
        return row | {"status": FAILED}
    time_ps = summary["network"]["slower_than_ps"]
    return row | {
        "status": NONE_SLOW,
        "message": f"All conformers that are not rare interconvert within {time_ps:g} ps.",
    }


def _prepare(entry: Entry, conditions: Conditions, folder: Path) -> Row:
    """Write the molecule's job, which holds its System, and return what is known of it."""
    job = molecule_job(
        entry.molecule(), "The molecule", conditions.forcefield, conditions.temperature, conditions.solvent
    )
    if not (folder / "job.toml").exists():
        job.save(folder)
    about = job.about
    return {
        "smiles": entry.smiles or about.smiles(),
        "temperature_kelvin": job.system.bath.temperature,
        "force_field": about.force_field,
        "solvent": about.solvent,
        "folder": folder.name,
    }


def _write(rows: list[Row], path: Path) -> None:
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: as_text(cell) for key, cell in row.items()} for row in rows)
    write_text(path, text.getvalue())


def _failure(error: Exception) -> Row:
    return {"status": FAILED, "message": str(error) if isinstance(error, BridgeError) else repr(error)}


def run_table(
    table: Path | str, out: Path | str, conditions: Conditions | None = None, workplace: Workplace | None = None
) -> list[Row]:
    """Time the slowest motion of each molecule of a .smi, CSV or SDF file, and return the rows of `out`/results.csv.

    A molecule that fails does not stop the rest. The workers of a Dask client must see the folder `out`.
    """
    table, out = Path(table), Path(out).resolve()
    conditions, workplace = conditions or Conditions(), workplace or Workplace()
    entries, results = read_entries(table), out / RESULTS
    conditions.check(table)
    if results.exists() and not results.read_bytes().startswith(",".join(COLUMNS).encode()):
        raise InputError(f"{results} is not the result of a batch, and would be overwritten. Choose another --out.")
    rows: list[Row] = [
        {"name": entry.name, "smiles": entry.smiles, "status": WAITING, "format_version": FORMAT_VERSION}
        for entry in entries
    ]
    twins: dict[Entry, list[Row]] = {}
    for entry, row in zip(entries, rows, strict=True):
        twins.setdefault(entry, []).append(row)
    for entry, found in _outcomes(list(twins), conditions, out, workplace):
        for row in twins[entry]:
            row |= found
        _write(rows, results)
        done = sum(row["status"] != WAITING for row in rows)
        workplace.progress("Molecules", done, len(rows), f"{entry.name or entry.smiles}: {found['status']}")
    return rows


def _outcomes(
    entries: list[Entry], conditions: Conditions, out: Path, workplace: Workplace
) -> Iterator[tuple[Entry, Row]]:
    """Each entry with its result, as they come. Molecules are prepared here, so only this machine needs OpenFF."""
    running: dict[Future[Row], tuple[Entry, Row]] = {}

    def finished(most_left: int) -> Iterator[tuple[Entry, Row]]:
        while len(running) > most_left:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                entry, known = running.pop(future)
                try:
                    yield entry, known | future.result()
                except Exception as error:  # as when a worker is lost
                    yield entry, known | _failure(error)

    with ExitStack() as stack:
        if workplace.client is None:
            width, threads = max(workplace.threads // THREADS, 1), min(workplace.threads, THREADS)
            executor = stack.enter_context(ThreadPoolExecutor(width))
        else:
            width, threads = max(64, 2 * sum(workplace.client.nthreads().values())), 1
            executor = stack.enter_context(workplace.client.get_executor(pure=False))
        for entry in entries:
            yield from finished(width - 1)
            folder = out / _folder_name(entry, conditions)
            try:
                known = _prepare(entry, conditions, folder)
            except Exception as error:  # whatever one molecule does to a library, the others go on
                yield entry, _failure(error)
            else:
                running[executor.submit(_run_folder, folder, conditions, threads)] = entry, known
        yield from finished(0)
