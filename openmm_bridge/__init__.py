"""Learned paths, the exact transition-path ensemble and a rate, for rare transitions in OpenMM."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that the command line starts at once.
_MODULES = {
    "control.molecular": ["Control"],
    "control.training": ["train"],
    "errors": ["BridgeError", "InputError", "NotConvergedError"],
    "files.export": ["export"],
    "files.export_deeptime": ["girsanov_inputs"],
    "report.page": ["write_report"],
    "pipeline.stages": ["Request", "run"],
    "inputs.job": ["load_job"],
    "proposal.propose": ["propose_job"],
    "control.sampling": ["ControlledPaths", "sample"],
    "kinetics.ensemble": ["Ensemble", "exact_ensemble"],
    "control.integrator": ["ControlledLangevinIntegrator"],
    "settings": ["EnsembleSettings", "SamplingSettings", "TrainingSettings"],
    "store": ["FolderStore"],
    "transition": ["Transition"],
    "variables.kinds": ["RMSD", "Angle", "Distance", "RadiusOfGyration", "TorchVariable", "Torsion"],
    "variables.space": ["State"],
    "workers": ["Workplace"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
