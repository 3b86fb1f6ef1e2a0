"""A run folder: whose it is, who is using it, and its summary."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from openmm_bridge.errors import DamagedFileError, InputError
from openmm_bridge.store import FORMAT_VERSION, FolderStore, atomic

MANIFEST, SUMMARY = "run.json", "summary.json"
NETWORK, SLOWEST = "network", "slowest"  # folders: of a kinetic network, and of the job of its slowest process
REFINED = "refined"  # the folder of the refitted force field and its paths
SOLVATED = "_solvated"  # ends the stem of the files of those paths that keep their solvent, when others do not
TRAILS = "controlled_trails.npz"
_OUTPUTS = (
    SUMMARY,
    "control*.*",
    "paths.*",
    f"paths{SOLVATED}.*",
    "bridges.npz",
    "topology.pdb",
    "report.html",
    "work",
    NETWORK,
    SLOWEST,
    REFINED,
)
_LIBRARIES = ("openmm-bridge", "openmm", "torch", "numba", "numpy", "mdtraj")
_REMEDIES = {
    SUMMARY: "Run the job again: that rewrites it from the stored work.",
    MANIFEST: "Restore it, or run the job into another --out, with --control for this folder's control.npz.",
}


def read_json(path: Path) -> dict[str, Any]:
    """Read a versioned JSON file of a run."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        found = int(content["format_version"])
    except OSError as error:
        raise InputError(f"{path.parent} is not a readable run folder: {error}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}). {_REMEDIES.get(path.name, '')}") from error
    if found > FORMAT_VERSION:
        raise InputError(f"{path} has format version {found}; upgrade openmm-bridge to read it.")
    return content


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content | {"format_version": FORMAT_VERSION}, indent=1, allow_nan=False) + "\n")


class RunFolder:
    """A folder that holds one job's run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = self._read(MANIFEST)
        self.summary: dict[str, Any] = {}

    def _read(self, name: str) -> dict[str, Any]:
        return read_json(self.path / name) if (self.path / name).exists() else {}

    def _earlier_summary(self) -> dict[str, Any]:
        """Each stage that runs puts its sections back, so a damaged summary loses only the times."""
        try:
            return self._read(SUMMARY)
        except DamagedFileError:
            return {}

    @property
    def job(self) -> Path:
        """The job file that the run follows."""
        resolved = self.path / "job.resolved.toml"
        return resolved if resolved.is_file() else self.path / "job.toml"

    def store(self, *names: str) -> FolderStore:
        return FolderStore(self.path.joinpath("work", *names))

    def _check_owner(self, identity: dict[str, Any]) -> None:
        self.manifest = self._read(MANIFEST)
        if self.manifest and not any(self.path.glob("work/*")) and not (self.path / SUMMARY).exists():
            self.manifest = {}  # that run stopped before its first result, so a mended job may take its place
        elif self.manifest:
            for name, value in identity.items():
                if self.manifest["identity"].get(name) != value:
                    raise InputError(f"{self.path} holds a run with a different {name}. Choose another --out.")
        elif taken := [file.name for pattern in _OUTPUTS for file in self.path.glob(pattern)]:
            raise InputError(
                f"{self.path} is not a run folder, and its {taken[0]} is in the way. Choose another --out."
            )

    @contextmanager
    def claimed(self, identity: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for the run `identity`. A folder of another run, or in use, is refused and left as it is."""
        self._check_owner(identity)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from None
        with lock:
            self._check_owner(identity)
            if not self.manifest:
                self.manifest = {"identity": identity, "requests": {}}
                write_json(self.path / MANIFEST, self.manifest)
            self.summary = {"seconds": {}, "problems": {}} | self._earlier_summary()
            self.summary |= {"seed": identity["seed"], "versions": {name: version(name) for name in _LIBRARIES}}
            yield

    def earlier(self, request: str, default: Any) -> Any:
        return self.manifest.get("requests", {}).get(request, default)

    def remember(self, **requests: Any) -> None:
        """Note what has been asked for, so that the same command without its options does not undo it."""
        self.manifest["requests"] |= requests
        self.manifest.setdefault("first_format_version", self.manifest.get("format_version", FORMAT_VERSION))
        write_json(self.path / MANIFEST, self.manifest)

    def record(self, stage: str, seconds: float, problems: list[str], **sections: Any) -> None:
        """Put a stage's results in the summary. A section of None is removed."""
        self.summary["seconds"][stage] = round(self.summary["seconds"].get(stage, 0) + seconds, 2)
        self.summary["problems"][stage] = problems
        self.summary = {name: value for name, value in (self.summary | sections).items() if value is not None}
        write_json(self.path / SUMMARY, self.summary)

    @property
    def problems(self) -> list[str]:
        return [problem for problems in self.summary["problems"].values() for problem in problems]
