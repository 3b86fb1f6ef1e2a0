"""Learned paths, the exact transition-path ensemble and a rate, for rare transitions in OpenMM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openmm_bridge.control.integrator import ControlledLangevinIntegrator as ControlledLangevinIntegrator
    from openmm_bridge.control.molecular import Control as Control
    from openmm_bridge.control.rate import controlled_rate as controlled_rate
    from openmm_bridge.control.sampling import ControlledPaths as ControlledPaths, sample as sample
    from openmm_bridge.errors import (
        BridgeError as BridgeError,
        InputError as InputError,
        NotConvergedError as NotConvergedError,
    )
    from openmm_bridge.files.export import export as export
    from openmm_bridge.files.export_deeptime import girsanov_inputs as girsanov_inputs
    from openmm_bridge.inputs.job import load_job as load_job
    from openmm_bridge.molecular_system import MolecularSystem as MolecularSystem
    from openmm_bridge.network.ensemble import Ensemble as Ensemble
    from openmm_bridge.network.result import Network as Network
    from openmm_bridge.network.two_states import exact_ensemble as exact_ensemble, train as train
    from openmm_bridge.network.whole import kinetic_network as kinetic_network
    from openmm_bridge.pipeline.stages import Request as Request, run as run
    from openmm_bridge.pipeline.table import Conditions as Conditions, run_table as run_table
    from openmm_bridge.proposal.propose import propose_job as propose_job, smiles_job as smiles_job
    from openmm_bridge.refinement.refine import Refinement as Refinement, refine as refine
    from openmm_bridge.report.page import write_report as write_report
    from openmm_bridge.settings import (
        EnsembleSettings as EnsembleSettings,
        RefinementSettings as RefinementSettings,
        SamplingSettings as SamplingSettings,
        TrainingSettings as TrainingSettings,
    )
    from openmm_bridge.store import FolderStore as FolderStore
    from openmm_bridge.transition import Transition as Transition
    from openmm_bridge.variables.kinds import (
        RMSD as RMSD,
        Angle as Angle,
        Distance as Distance,
        Pucker as Pucker,
        RadiusOfGyration as RadiusOfGyration,
        TorchVariable as TorchVariable,
        Torsion as Torsion,
        Twist as Twist,
    )
    from openmm_bridge.variables.space import State as State
    from openmm_bridge.workers import Workplace as Workplace

# Names are imported on first use, so that the command line starts at once.
_MODULES = {
    "control.molecular": ["Control"],
    "errors": ["BridgeError", "InputError", "NotConvergedError"],
    "files.export": ["export"],
    "files.export_deeptime": ["girsanov_inputs"],
    "report.page": ["write_report"],
    "pipeline.stages": ["Request", "run"],
    "inputs.job": ["load_job"],
    "proposal.propose": ["propose_job", "smiles_job"],
    "pipeline.table": ["Conditions", "run_table"],
    "control.rate": ["controlled_rate"],
    "control.sampling": ["ControlledPaths", "sample"],
    "molecular_system": ["MolecularSystem"],
    "network.result": ["Network"],
    "network.ensemble": ["Ensemble"],
    "network.two_states": ["exact_ensemble", "train"],
    "network.whole": ["kinetic_network"],
    "control.integrator": ["ControlledLangevinIntegrator"],
    "settings": ["EnsembleSettings", "RefinementSettings", "SamplingSettings", "TrainingSettings"],
    "refinement.refine": ["Refinement", "refine"],
    "store": ["FolderStore"],
    "transition": ["Transition"],
    "variables.kinds": ["RMSD", "Angle", "Distance", "Pucker", "RadiusOfGyration", "TorchVariable", "Torsion", "Twist"],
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
