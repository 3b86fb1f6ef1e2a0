"""The [system] table with its defaults filled in, and as arguments of OpenMM's createSystem."""

import math
from typing import Any

from openmm import app, unit

from openmm_bridge.errors import InputError
from openmm_bridge.inputs import quantities
from openmm_bridge.inputs.readers import is_solvated
from openmm_bridge.inputs.schema import SystemTable
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.units import positive

PERIODIC = ("cutoffperiodic", "ewald", "pme", "ljpme")
_DEFAULT_CUTOFF, _SHORTEST_DEFAULT_CUTOFF = 1.0, 0.7  # nm


def openmm_constant(word: str) -> Any:
    """OpenMM's constant for a word of the job, such as app.HBonds for "hbonds"."""
    return None if word == "none" else next(getattr(app, name) for name in dir(app) if name.lower() == word)


def with_defaults(table: SystemTable, start: Structure, implicit: bool) -> SystemTable:
    """`implicit` says whether the model is one of OpenMM's generalized Born models that take salt."""
    defaults: dict[str, Any] = {"constraints": "hbonds", "nonbonded": "pme" if is_solvated(start) else "nocutoff"}
    method = table.nonbonded or defaults["nonbonded"]
    if method == "nocutoff" and table.cutoff is not None:
        raise InputError('system.cutoff has no effect while nonbonded is "nocutoff": remove it, or name a method.')
    if method != "nocutoff":
        defaults["cutoff"] = f"{_DEFAULT_CUTOFF:g} nm"
    if method in PERIODIC:
        if start.box is None:
            raise InputError(f'nonbonded = "{method}" needs a periodic box, and {start.path} has none.')
        fitting = math.floor(49.9 * start.box.diagonal().min()) / 100
        defaults["cutoff"] = f"{min(_DEFAULT_CUTOFF, max(fitting, _SHORTEST_DEFAULT_CUTOFF)):g} nm"
    if implicit:
        if is_solvated(start):
            raise InputError(f"{start.path} holds a box of solvent: remove either that or the implicit solvent.")
        defaults |= {"salt": "0 M", "solute_dielectric": 1.0, "solvent_dielectric": 78.5}
    return table.model_copy(update={key: value for key, value in defaults.items() if getattr(table, key) is None})


def _kappa(salt: Any, dielectric: float, temperature: float) -> float:
    """The inverse Debye length in 1/nm, scaled by 0.73 for the ions' size as Amber and OpenMM do."""
    molar = quantities.CONCENTRATION.parse(salt, "system.salt").value_in_unit(unit.molar)
    if molar < 0:
        raise InputError(f"system.salt = {salt!r} cannot be negative.")
    return 7.3 * 50.33355 * math.sqrt(molar / dielectric / temperature)


def hydrogen_mass_of(table: SystemTable) -> unit.Quantity:
    mass = quantities.MASS.parse(table.hydrogen_mass, "system.hydrogen_mass")
    if not 1 <= mass.value_in_unit(unit.dalton) <= 4.1:
        raise InputError(f"system.hydrogen_mass = {table.hydrogen_mass!r} must be between 1 and 4.1 amu.")
    return mass


def system_arguments(table: SystemTable, start: Structure, temperature: float) -> dict[str, Any]:
    """The arguments that force fields and prmtop files share, for a table with its defaults."""
    arguments = {
        "constraints": openmm_constant(str(table.constraints)),
        "nonbondedMethod": openmm_constant(str(table.nonbonded)),
        "removeCMMotion": False,
    }
    if table.cutoff is not None:
        cutoff = positive(quantities.LENGTH.parse(table.cutoff, "system.cutoff"), unit.nanometer, "system.cutoff")
        if table.nonbonded in PERIODIC and start.box is not None and 2 * cutoff > (width := start.box.diagonal().min()):
            raise InputError(
                f"The cutoff of {cutoff:g} nm is more than half the box of {start.path}, which is {width:.3g} nm wide: "
                "use a larger box or a shorter system.cutoff."
            )
        arguments["nonbondedCutoff"] = cutoff * unit.nanometer
    if table.hydrogen_mass is not None:
        arguments["hydrogenMass"] = hydrogen_mass_of(table)
    if table.solute_dielectric is not None:
        arguments["soluteDielectric"] = table.solute_dielectric
    if table.solvent_dielectric is not None:
        arguments["solventDielectric"] = table.solvent_dielectric
    if table.salt is not None:
        arguments["implicitSolventKappa"] = _kappa(table.salt, table.solvent_dielectric or 78.5, temperature)
    return arguments
