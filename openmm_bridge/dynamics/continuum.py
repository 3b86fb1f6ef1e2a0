"""A solute without its box, and the OBC2 continuum that stands for a solvent."""

import re
from xml.etree import ElementTree

import openmm
from openmm import app
from openmm.app.internal.customgbforces import GBSAOBC2Force

from openmm_bridge.dynamics.systems import plain

WATER_DIELECTRIC = 78.5
_ATOM = re.compile(r"[pab]\d")  # the attributes by which a term names its atoms
_SEPARABLE = (
    "HarmonicBondForce HarmonicAngleForce PeriodicTorsionForce RBTorsionForce CMAPTorsionForce NonbondedForce "
    "CustomBondForce CustomAngleForce CustomTorsionForce CustomNonbondedForce CMMotionRemover"
)
_WITHOUT_BOX = ("method", "usesPeriodic", "exceptionsUsePeriodic", "useSwitchingFunction", "useLongRangeCorrection")


def leading_part(system: openmm.System, n_atoms: int) -> openmm.System | None:
    """The first atoms of a System, in vacuum and with no cutoff. None if its forces cannot be taken apart."""
    if any(type(force).__name__ not in _SEPARABLE.split() for force in system.getForces()):
        return None
    root = ElementTree.fromstring(openmm.XmlSerializer.serialize(system))
    if root.find(".//Offset") is not None or root.find(".//InteractionGroup") is not None:
        return None
    for particles in root.iter("Particles"):
        del particles[n_atoms:]
    for holder in (root, *root.iter("Force")):
        holder.attrib |= {name: "0" for name in _WITHOUT_BOX if name in holder.attrib}
        for terms in holder:
            terms[:] = [
                term
                for term in terms
                if all(int(term.attrib[key]) < n_atoms for key in filter(_ATOM.fullmatch, term.attrib))
            ]
    return openmm.XmlSerializer.deserialize(ElementTree.tostring(root, "unicode"))


def charged_force(system: openmm.System) -> openmm.NonbondedForce | None:
    """The NonbondedForce of a System that has just one, and without a cutoff."""
    forces = [force for force in system.getForces() if isinstance(force, openmm.NonbondedForce)]
    return forces[0] if len(forces) == 1 and forces[0].getNonbondedMethod() == forces[0].NoCutoff else None


def is_continuum(force: openmm.Force) -> bool:
    return isinstance(force, openmm.GBSAOBCForce | openmm.CustomGBForce)


def continuum(charges: openmm.NonbondedForce, topology: app.Topology, dielectric: float) -> openmm.Force:
    """Only water gets the surface term, which stands for its hydrophobic effect."""
    force = GBSAOBC2Force(solventDielectric=dielectric, SA="ACE" if dielectric == WATER_DIELECTRIC else None)
    for index, (radius, screening) in enumerate(GBSAOBC2Force.getStandardParameters(topology)):
        force.addParticle([plain(charges.getParticleParameters(index))[0], radius, screening])
    force.finalize()
    return force
