"""Running a job's stages into a folder. Each stage resumes from what the folder holds."""

import hashlib
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths, batch_folder, sample
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.files.capacity import check_fit
from openmm_bridge.files.folder import SUMMARY, RunFolder, write_text
from openmm_bridge.files.joined import JoinedStore
from openmm_bridge.files.trajectories import write_paths, write_structures
from openmm_bridge.inputs.job import Job
from openmm_bridge.kinetics.checks import EnsembleNotConvergedError
from openmm_bridge.network.two_states import Ensemble, exact_ensemble, train
from openmm_bridge.pipeline import resources, summary
from openmm_bridge.pipeline.sde_resources import sde_needs, sde_time_line
from openmm_bridge.report.page import write_report
from openmm_bridge.sde import run as sde
from openmm_bridge.sde.job import SdeJob
from openmm_bridge.settings import STAGES, StageSettings
from openmm_bridge.store import atomic, is_whole, nest, write_record
from openmm_bridge.workers import Workplace, limited_to

USEFUL_HITS = 0.8
_ENSEMBLE_FILES = ("paths.h5", "paths.csv", "free_energy.npz", "transition_states_*.pdb")


@dataclass(frozen=True)
class Request:
    """What the command line adds to a job. None leaves the job's setting, or the folder's, as it is."""

    last_stage: str = STAGES[-1]
    seed: int | None = None
    controlled_paths: int | None = None
    paths: int | None = None
    precision: float | None = None
    control: Path | None = None  # a saved control to use in place of training

    @property
    def stages(self) -> tuple[str, ...]:
        return STAGES[: STAGES.index(self.last_stage) + 1]


@dataclass(frozen=True)
class Results:
    """What a run made. A stage that did not run, or did not converge, is None."""

    summary: dict[str, Any]
    problems: list[str]
    control: Control | None = None
    controlled: ControlledPaths | None = None
    ensemble: Ensemble | None = None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _seed(request: Request, folder: RunFolder) -> int:
    return folder.manifest.get("identity", {}).get("seed", 0) if request.seed is None else request.seed


def _settings(job: Job, request: Request, folder: RunFolder) -> StageSettings:
    """The job's settings with the request on top. A run only ever grows, so nothing that it made is dropped."""
    settings = StageSettings.from_tables(job.options)
    sampling, ensemble = settings.sampling, settings.ensemble
    controlled_paths = max(request.controlled_paths or sampling.n_paths, folder.earlier("controlled_paths", 0))
    paths = max(request.paths or ensemble.n_paths, folder.earlier("paths", 0))
    precision = min(request.precision or ensemble.precision, folder.earlier("precision", np.inf))
    tables = settings.model_dump()
    tables["sampling"] |= {"n_paths": controlled_paths}
    tables["ensemble"] |= {"n_paths": paths, "precision": precision}
    return StageSettings.from_tables(tables)


def _save_job(job: Job, folder: RunFolder, say: Callable[[str], None]) -> None:
    """Write the folder's job. If its user has edited that one and now runs another copy, the edits are set aside."""
    saved = folder.path / "job.toml"
    is_source = job.source is not None and job.source.resolve() == saved.resolve()
    if saved.exists() and not is_source and (found := _digest(saved.read_bytes())) != folder.earlier("job", found):
        say(f"Your edited job is kept as {saved.rename(saved.with_name(f'job-{found}.toml'))}")
    if job.save(folder.path) == saved and not is_source:
        folder.remember(job=_digest(saved.read_bytes()))


class _MolecularRun:
    def __init__(
        self,
        job: Job,
        settings: StageSettings,
        seed: int,
        folder: RunFolder,
        workplace: Workplace,
        say: Callable[[str], None],
    ) -> None:
        self.say = say
        self.transition, self.settings, self.seed, self.folder = job.transition, settings, seed, folder
        self.store = JoinedStore(folder.store().folder)
        self.workplace = replace(workplace, store=self.store)
        self.began = time.monotonic()

    def _record(self, stage: str, problems: list[str], **sections: Any) -> None:
        began, self.began = self.began, time.monotonic()
        self.folder.record(stage, self.began - began, problems, **sections)

    def check_fit(self, stages: tuple[str, ...], horizon: float | None) -> None:
        """Refuse `stages` if this machine cannot hold them at this horizon."""
        need = resources.needs(self.transition, self.settings, stages, self.workplace.threads, horizon)
        check_fit(need, self.folder.path)

    def train(self, given: Control | None, stages: tuple[str, ...]) -> Control:
        saved = self.folder.path / "control.npz"
        if is_whole(saved):
            control = Control.load(saved, self.transition)
        else:
            control = given or train(
                self.transition,
                self.settings.training,
                seed=self.seed,
                workplace=self.workplace,
                check_horizon=partial(self.check_fit, stages),
            )
            control.save(saved)
        problems = []
        if control.best_hits < USEFUL_HITS:
            problems.append(
                f"Training stalled: at best {control.best_hits:.0%} of controlled paths reach "
                f"{self.transition.end.name} within {control.horizon:g} ps. The exact paths do not depend on that."
            )
        self._record(
            "train", problems, job=summary.of_transition(self.transition), training=summary.of_control(control)
        )
        return control

    def sample(self, control: Control) -> ControlledPaths:
        # Format version 1 kept its batches under a bare name. The folder's identity says that they are this run's.
        unkeyed = self.store.folder / "controlled"
        keyed = self.store.folder / batch_folder(control, self.settings.sampling, self.seed)
        if unkeyed.is_dir() and not keyed.exists():
            unkeyed.rename(keyed)
        paths = sample(self.transition, control, None, self.settings.sampling, seed=self.seed, workplace=self.workplace)
        columns = {"reactive": paths.reactive.astype(int), "log_weight": paths.log_weights}
        with self.store.joining("controlled.h5", paths.selection):
            write_paths(self.folder.path / "controlled", paths, columns, paths.frame_log_weights())
        self.folder.remember(controlled_paths=len(paths))
        self._record("sample", [], controlled=summary.of_controlled(paths))
        return paths

    def _set_aside_version_1(self) -> None:
        """Keep a copy of the exact paths and the rate of format version 1, whose batches cannot be continued."""
        path, kept = self.folder.path, self.folder.path / "version-1"
        earlier = self.folder.summary.get("ensemble")
        if earlier and "transient_ps" not in earlier:
            for file in (file for pattern in (*_ENSEMBLE_FILES, SUMMARY) for file in path.glob(pattern)):
                if not (kept / file.name).exists():
                    with atomic(kept / file.name) as scratch:
                        shutil.copyfile(file, scratch)
            self.say(f"The exact paths are computed afresh. Those of the earlier release are kept in {kept}.")

    def ensemble(self, controlled: ControlledPaths) -> Ensemble | None:
        settings, path = self.settings.ensemble, self.folder.path
        self._set_aside_version_1()
        try:
            ensemble = exact_ensemble(self.transition, controlled, settings, seed=self.seed, workplace=self.workplace)
        except NotConvergedError as error:
            checks = summary.of_checks(error.checks) if isinstance(error, EnsembleNotConvergedError) else None
            self._record("ensemble", [str(error)], ensemble=None, rate=None, reverse_rate=None, checks=checks)
            with self.store.joining("paths.h5", {}):
                for file in (file for pattern in _ENSEMBLE_FILES for file in path.glob(pattern)):
                    file.unlink()
            return None
        columns = {"duration_ps": ensemble.durations.round(9), "group": ensemble.groups, "channel": ensemble.channel_of}
        with self.store.joining("paths.h5", ensemble.selection):
            write_paths(path / "paths", ensemble, columns)
        surface, names = ensemble.surface, self.transition.space.names
        arrays = nest("centres", {str(names.index(name)): value for name, value in surface.centres.items()})
        arrays |= nest("profile", {str(names.index(name)): value for name, value in surface.profiles.items()})
        arrays |= nest(
            "plane", {f"{names.index(a)}-{names.index(b)}": value for (a, b), value in surface.planes.items()}
        )
        write_record(path / "free_energy.npz", arrays)
        files = {path / f"transition_states_{n}.pdb": x for n, x in enumerate(ensemble.transition_states()) if len(x)}
        for file, frames in files.items():
            write_structures(file, self.transition, frames)
        for file in set(path.glob(_ENSEMBLE_FILES[-1])) - set(files):
            file.unlink()
        self.folder.remember(paths=settings.n_paths, precision=settings.precision)
        self._record("ensemble", [ensemble.shortfall] if ensemble.shortfall else [], **summary.of_ensemble(ensemble))
        return ensemble


def _run_molecule(
    job: Job, folder: RunFolder, request: Request, workplace: Workplace, say: Callable[[str], None]
) -> Results:
    job = job.as_run(folder.manifest.get("identity", {}).get("job"))
    if job.transition is job.former:
        say("Note: This run keeps the impropers that it began with, which follow the sorted atoms and not your file.")
    transition, settings, seed = job.transition, _settings(job, request, folder), _seed(request, folder)
    given = Control.load(request.control, transition) if request.control else None
    has_control = is_whole(folder.path / "control.npz")
    identity = {
        "job": transition.fingerprint(),
        "seed": seed,
        "[training] table": settings.training.model_dump(exclude={"device"}, exclude_defaults=True),
        "[sampling] table": settings.sampling.model_dump(exclude={"n_paths"}, exclude_defaults=True),
    }
    if request.control:
        identity["control"] = _digest(request.control.read_bytes())
        if has_control and (folder.path / "control.npz").read_bytes() == request.control.read_bytes():
            del identity["control"]
    elif "control" in folder.manifest.get("identity", {}) and not has_control:
        raise InputError(f"The run in {folder.path} was started with --control: give that control again.")
    stages = request.stages[1:] if given or has_control else request.stages
    horizon = given.horizon if given else None
    run = _MolecularRun(job, settings, seed, folder, workplace, say)
    run.check_fit(stages, horizon)
    with folder.claimed(identity):
        _save_job(job, folder, say)
        write_structures(folder.path / "topology.pdb", transition, transition.structures[:1])
        say(f"Engine: {transition.engine.name}; {transition.engine.reason}")
        if not folder.summary["seconds"]:
            say(resources.time_line(transition, settings, transition.engine, stages, workplace.threads, horizon))
        control = run.train(given, stages)
        run.check_fit(request.stages[1:], control.horizon)
        controlled = run.sample(control) if "sample" in request.stages else None
        ensemble = run.ensemble(controlled) if controlled and "ensemble" in request.stages else None
        write_report(folder.path)
    return Results(folder.summary, folder.problems, control, controlled, ensemble)


def _run_sde(
    job: SdeJob, folder: RunFolder, request: Request, workplace: Workplace, say: Callable[[str], None]
) -> Results:
    if request.control or request.precision:
        raise InputError("--control and --precision apply to molecules, not to an SDE job.")
    seed, stages = _seed(request, folder), request.stages[:2]
    count = max(request.controlled_paths or request.paths or job.n_paths, folder.earlier("paths", 0))
    check_fit(sde_needs(job, count, workplace.threads), folder.path)
    with folder.claimed({"job": job.fingerprint(), "seed": seed}):
        if not (folder.path / "job.toml").exists():
            write_text(folder.path / "job.toml", job.to_toml())
        if not folder.summary["seconds"]:
            say(sde_time_line(job, count, workplace.threads))
        result = sde.run_job(
            job, folder.path, seed, replace(workplace, store=folder.store()), stages=stages, n_paths=count
        )
        seconds, problems = result.pop("seconds"), result.pop("problems", [])
        folder.record("train", seconds["train"], [], training=result.pop("training"))
        if "sample" in stages:
            folder.remember(paths=count)
            folder.record("sample", seconds["sample"], problems, **{"density": None} | result)
        write_report(folder.path)
    return Results(folder.summary, folder.problems)


def run(
    job: Job | SdeJob,
    out: Path | str,
    request: Request | None = None,
    workplace: Workplace | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Results:
    """Run a job into the folder `out`, or go on with the run that it holds."""
    folder, request, workplace = RunFolder(Path(out)), request or Request(), workplace or Workplace()
    with limited_to(workplace.threads):
        if isinstance(job, SdeJob):
            return _run_sde(job, folder, request, workplace, say)
        return _run_molecule(job, folder, request, workplace, say)
