"""Solvents by name, as OBC2 continua or as a box of water."""

import difflib

import openmm
from openmm import app

from openmm_bridge.dynamics.continuum import WATER_DIELECTRIC, charged_force, continuum, is_continuum
from openmm_bridge.errors import InputError

NONE, WATER, TIP3P = "none", "water", "tip3p"
# Static dielectric constants near room temperature. Each solvent's first name is the one that is shown.
_TABLE = {
    "water h2o d2o": WATER_DIELECTRIC,
    "dmso dimethylsulfoxide": 46.7,
    "acetonitrile mecn": 37.5,
    "dmf dimethylformamide": 36.7,
    "methanol meoh": 32.7,
    "ethanol etoh": 24.5,
    "acetone": 20.7,
    "isopropanol 2propanol": 19.9,
    "pyridine": 12.4,
    "octanol 1octanol": 10.3,
    "dichloromethane dcm ch2cl2 cd2cl2": 8.93,
    "tetrachloroethane": 8.2,
    "thf tetrahydrofuran": 7.58,
    "ethylacetate etoac": 6.02,
    "chloroform chcl3 cdcl3": 4.81,
    "ether diethylether": 4.33,
    "toluene": 2.38,
    "benzene": 2.27,
    "dioxane": 2.25,
    "cyclohexane": 2.02,
    "heptane": 1.92,
    "hexane": 1.88,
}
DIELECTRICS = {names.split()[0]: constant for names, constant in _TABLE.items()}
_USUAL = {name: names.split()[0] for names in (*_TABLE, "none vacuum gas", TIP3P) for name in names.split()}


def solvent_name(text: str) -> str:
    """The usual name of a solvent, whatever its case and spacing."""
    word = "".join(filter(str.isalnum, text.lower()))
    if word not in _USUAL:
        close = difflib.get_close_matches(word, _USUAL, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The solvents are: {', '.join([NONE, TIP3P, *DIELECTRICS])}."
        raise InputError(f"There is no solvent {text!r}. {hint}")
    return _USUAL[word]


def has_implicit_solvent(system: openmm.System) -> bool:
    return any(map(is_continuum, system.getForces()))


def refuse_second_solvent(system: openmm.System, name: str) -> None:
    if has_implicit_solvent(system) or system.usesPeriodicBoundaryConditions():
        raise InputError(f"The system has a solvent of its own, so it cannot be put in {name!r}.")


def add_continuum(system: openmm.System, topology: app.Topology, name: str) -> None:
    if (charges := charged_force(system)) is None:
        raise InputError(f"The solvent {name!r} needs the charges of one NonbondedForce, without a cutoff.")
    system.addForce(continuum(charges, topology, DIELECTRICS[name]))
