"""The stages of a molecule's run, and the files that each leaves in its folder."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import openmm
from openmm import unit

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.rate import controlled_rate
from openmm_bridge.control.sampling import ControlledPaths, batch_folder, sample
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.files.capacity import check_fit
from openmm_bridge.files.folder import NETWORK, REFINED, SLOWEST, SOLVATED, SUMMARY, TRAILS, RunFolder, write_text
from openmm_bridge.files.joined import JoinedStore
from openmm_bridge.files.network import remove_network, write_network
from openmm_bridge.files.trajectories import write_paths, write_structures
from openmm_bridge.implicit import in_box, in_continuum
from openmm_bridge.inputs.job import Job, load_job
from openmm_bridge.inputs.writing import job_of
from openmm_bridge.kinetics.checks import EnsembleNotConvergedError
from openmm_bridge.network.change import change_of
from openmm_bridge.network.ensemble import Ensemble
from openmm_bridge.network.two_states import IMPLICIT, exact_ensemble, needs_control, slowest_ensemble, train
from openmm_bridge.network.whole import WholeNetwork, whole_network
from openmm_bridge.pipeline import resources, summary
from openmm_bridge.pipeline.series import measure_series
from openmm_bridge.refinement.refine import Refinement, refine
from openmm_bridge.settings import EnsembleSettings, StageSettings
from openmm_bridge.store import atomic, is_whole, nest, write_record
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

USEFUL_HITS = 0.8
_ENSEMBLE_FILES = ("paths.h5", "paths.csv", f"paths{SOLVATED}.*", "free_energy.npz", "transition_states_*.pdb")
_REFINED_FILES = ("system.xml", "topology.pdb", "paths.h5", "paths.csv")


def _no_rate(error: NotConvergedError) -> dict[str, Any]:
    """The sections of the summary after a failure."""
    checks = summary.of_checks(error.checks) if isinstance(error, EnsembleNotConvergedError) else None
    return {"ensemble": None, "rate": None, "reverse_rate": None, "series": None, "refined": None, "checks": checks}


def _columns(ensemble: Ensemble) -> dict[str, Any]:
    return {"duration_ps": ensemble.durations.round(9), "group": ensemble.groups, "channel": ensemble.channel_of}


def _question(transition: Transition) -> dict[str, Any]:
    return {"job": summary.of_system(transition), "change": asdict(change_of(transition))}


class MolecularRun:
    """`slower_than` is in ps."""

    def __init__(
        self,
        job: Job,
        settings: StageSettings,
        slower_than: float | None,
        seed: int,
        folder: RunFolder,
        workplace: Workplace,
        say: Callable[[str], None],
    ) -> None:
        self.system, self.about, self.settings, self.slower_than = job.system, job.about, settings, slower_than
        self.seed, self.folder, self.say = seed, folder, say
        self.store = JoinedStore(folder.store().folder)
        self.workplace = replace(workplace, store=self.store)
        self.whole: WholeNetwork | None = None  # if the job asks for a network
        self.began = time.monotonic()

    def _record(self, stage: str, problems: list[str], **sections: Any) -> None:
        began, self.began = self.began, time.monotonic()
        self.folder.record(stage, self.began - began, problems, molecule=summary.of_molecule(self.about), **sections)

    def check_fit(self, stages: tuple[str, ...], horizon: float | None) -> None:
        """Refuse `stages` if this machine cannot hold them at this horizon."""
        need = resources.needs(self.system, self.settings, stages, self.workplace.threads, horizon)
        check_fit(need, self.folder.path)

    def network(self) -> WholeNetwork | None:
        """In a box, it is that of implicit solvent, and serves to choose the slowest process."""
        system, settings, workplace = self.system, self.settings.ensemble, self.workplace
        if implicit := in_continuum(system):
            system, settings, workplace = implicit, EnsembleSettings(), workplace.within(IMPLICIT)
        try:
            self.whole = whole_network(system, self.slower_than, settings, self.seed, workplace)
        except NotConvergedError as error:
            self._record("network", [str(error)], job=summary.of_system(self.system), network=None, **_no_rate(error))
            remove_network(self.folder.path / NETWORK)
            return None
        network = self.whole.network
        write_network(self.folder.path / NETWORK, network)
        sections = {"network": self._of_network(), "held": [asdict(motion) for motion in network.held]}
        first = {"job": summary.of_system(self.system), "checks": summary.of_checks(network.checks)}
        self._record(
            "network", [], **(sections if {"training", "ensemble"} & set(self.folder.summary) else sections | first)
        )
        return self.whole

    def _of_network(self) -> dict[str, Any]:
        assert self.whole
        return summary.of_network(self.whole.network) | ({"implicit": True} if self.system.in_solvent else {})

    def slowest(self, whole: WholeNetwork) -> Transition | None:
        """The network's slowest process. It is chosen once, since the control and the paths belong to it."""
        folder, step = self.folder.path / SLOWEST, whole.slowest_step()
        if step is None:
            return None
        if self.folder.earlier(SLOWEST, None) is None or not (folder / "job.toml").exists():
            asked, own = whole.transition_of(step), self.system
            if own.in_solvent:
                asked = asked.with_physics(own.system, own.topology, in_box(own, asked.structures), own.bath)
                asked.engine_choice, asked.platform = own.engine_choice, own.platform
            job_of(asked, self.about).save(folder)
        transition = load_job(folder / "job.toml").transition
        if self.folder.earlier(SLOWEST, transition.fingerprint()) != transition.fingerprint():
            raise InputError(f"{folder} is no longer the job that was run there. Undo the changes to it.")
        self.folder.remember(**{SLOWEST: transition.fingerprint()})
        return transition.holding(whole.network.system.holds or ())

    def train(self, transition: Transition, given: Control | None, stages: tuple[str, ...]) -> Control:
        saved = self.folder.path / "control.npz"
        if is_whole(saved):
            control = Control.load(saved, transition)
        else:
            control = given or train(
                transition,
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
                f"{transition.end.name} within {control.horizon:g} ps. The exact paths do not depend on that."
            )
        self._record("train", problems, **_question(transition), training=summary.of_control(control))
        return control

    def sample(self, control: Control) -> ControlledPaths:
        # Format version 1 kept its batches under a bare name. The folder's identity says that they are this run's.
        unkeyed = self.store.folder / "controlled"
        keyed = self.store.folder / batch_folder(control, self.settings.sampling, self.seed)
        if unkeyed.is_dir() and not keyed.exists():
            unkeyed.rename(keyed)
        paths = sample(
            control.transition, control, None, self.settings.sampling, seed=self.seed, workplace=self.workplace
        )
        columns = {"reactive": paths.reactive.astype(int), "log_weight": paths.log_weights}
        with self.store.joining("controlled.h5", paths.selection):
            write_paths(self.folder.path / "controlled", paths, columns, paths.frame_log_weights())
        self.folder.remember(controlled_paths=len(paths))
        self._record("sample", [], controlled=summary.of_controlled(paths) | self._own_rate(control, paths))
        return paths

    def _own_rate(self, control: Control, paths: ControlledPaths) -> dict[str, Any]:
        """The control's own rate, or why there is none."""
        if not self.settings.sampling.own_rate:
            return {}
        try:
            rate = controlled_rate(control, paths, self.settings.sampling, seed=self.seed, workplace=self.workplace)
        except NotConvergedError as error:
            return {"no_rate": str(error)}
        write_record(self.folder.path / TRAILS, asdict(rate.trails))
        return {"rate": summary.of_flux(rate)}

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

    def needs_control(self, transition: Transition) -> bool:
        return needs_control(transition, self.seed, self.workplace, self.whole.survey if self.whole else None)

    def exact(self, transition: Transition, controlled: ControlledPaths | None = None) -> Ensemble:
        """Compute the ensemble. It writes to the store alone, so it may run beside other stages."""
        settings, seed, workplace = self.settings.ensemble, self.seed, self.workplace
        if self.whole and not transition.in_solvent:
            return slowest_ensemble(self.whole, transition, controlled, settings, seed, workplace)
        slower_than = self.slower_than and self.slower_than * unit.picosecond
        return exact_ensemble(transition, controlled, settings, slower_than=slower_than, seed=seed, workplace=workplace)

    def ensemble(self, transition: Transition, exact: Callable[[], Ensemble]) -> Ensemble | None:
        """Wait for the ensemble, and write it."""
        settings, path = self.settings.ensemble, self.folder.path
        self._set_aside_version_1()
        try:
            ensemble = exact()
        except NotConvergedError as error:
            sections = _question(transition) | _no_rate(error) | ({} if self.whole else {"network": None})
            self._record("ensemble", [str(error)], **sections)
            with self.store.joining("paths.h5", {}):
                for file in (file for pattern in _ENSEMBLE_FILES for file in path.glob(pattern)):
                    file.unlink()
            return None
        with self.store.joining("paths.h5", ensemble.selection):
            write_paths(path / "paths", ensemble, _columns(ensemble))
        surface, names = ensemble.surface, ensemble.transition.space.names
        arrays = nest("centres", {str(names.index(name)): value for name, value in surface.centres.items()})
        arrays |= nest("profile", {str(names.index(name)): value for name, value in surface.profiles.items()})
        arrays |= nest(
            "plane", {f"{names.index(a)}-{names.index(b)}": value for (a, b), value in surface.planes.items()}
        )
        write_record(path / "free_energy.npz", arrays)
        files = {path / f"transition_states_{n}.pdb": x for n, x in enumerate(ensemble.transition_states()) if len(x)}
        for file, frames in files.items():
            write_structures(file, transition, frames)
        for file in set(path.glob(_ENSEMBLE_FILES[-1])) - set(files):
            file.unlink()
        if ensemble.network and not self.whole:
            write_network(path / NETWORK, ensemble.network)
        self.folder.remember(paths=settings.n_paths, precision=settings.precision)
        sections = _question(transition) | summary.of_ensemble(ensemble)
        sections |= {"network": self._of_network()} if self.whole else {}
        self._record("ensemble", [ensemble.shortfall] if ensemble.shortfall else [], **sections)
        return ensemble

    def refine(self, transition: Transition, ensemble: Ensemble, better: Any) -> Refinement | None:
        """Add the rate under a better potential, with the refitted force field and its paths."""
        folder, settings = self.folder.path / REFINED, self.settings
        self.folder.remember(refine=better if isinstance(better, str) else None)
        options: dict[str, Any] = {"sampling": settings.ensemble, "seed": self.seed, "workplace": self.workplace}
        try:
            refined = refine(transition, ensemble, better, settings.refinement, **options)
        except NotConvergedError as error:
            self._record("refine", [f"There is no refined rate. {error}"], refined=None)
            for name in _REFINED_FILES:
                (folder / name).unlink(missing_ok=True)
            return None
        write_text(folder / "system.xml", openmm.XmlSerializer.serialize(refined.transition.system))
        write_structures(folder / "topology.pdb", transition, transition.structures[:1])
        write_paths(folder / "paths", refined.ensemble, _columns(refined.ensemble))
        self._record("refine", [], refined=summary.of_refinement(refined))
        return refined

    def series(self, temperatures: Sequence[float], first: Ensemble) -> None:
        """Add the rates at further temperatures."""
        job = self.folder.path / SLOWEST / "job.toml" if self.whole else self.folder.job
        self.folder.remember(temperatures=list(temperatures))
        section, problems = measure_series(job, first, temperatures, self.settings.ensemble, self.seed, self.workplace)
        self._record("series", problems, series=section)
