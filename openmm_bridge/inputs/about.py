"""What a job's molecule, force field and solvent are called."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import openmm
from openmm import app

from openmm_bridge.dynamics.systems import plain
from openmm_bridge.inputs.model import Model
from openmm_bridge.inputs.solvents import DIELECTRICS, TIP3P, has_implicit_solvent
from openmm_bridge.inputs.structure import formula_of

LONGEST_SEQUENCE = 14  # residues that are named
MAX_DRAWN = 300  # atoms


@dataclass(frozen=True)
class About:
    """The molecule is the largest of the system."""

    model: Model

    @cached_property
    def _listed(self) -> list[int]:
        """Its atoms in the start file."""
        return sorted(max(nx.connected_components(self.model.start.graph), key=len))

    @cached_property
    def particles(self) -> list[int]:
        return [self.model.particles[index] for index in self._listed]

    def _charges(self) -> list[int]:
        forces = (force for force in self.model.system.getForces() if isinstance(force, openmm.NonbondedForce))
        return [round(sum(plain(force.getParticleParameters(i))[0] for i in self.particles)) for force in forces][:1]

    @cached_property
    def _molecule(self) -> tuple[Any, bool]:
        """RDKit's, with the atoms of `particles`, and whether its bond orders are known."""
        from openmm_bridge.inputs import small_molecules  # RDKit is slow to import

        start = self.model.start
        if small_molecules.has_bond_orders(start.path) and len(self._listed) == len(start.atoms):
            return start.molecule, True
        own = start.reordered(self._listed)
        numbers = [atom.element.atomic_number if atom.element else 0 for atom in own.atoms]
        bare = small_molecules.skeleton(numbers, own.graph, self.model.positions[0][self.particles])
        found = small_molecules.with_bond_orders(bare, self._charges() or [0])
        return found or bare, found is not None

    def smiles(self, mapped: bool = False) -> str | None:
        """A mapped one has every atom, numbered by its particle's index plus one, and may lack bond orders."""
        from rdkit import Chem

        if len(self.particles) > MAX_DRAWN or not (mapped or self._molecule[1]):
            return None
        molecule = Chem.Mol(self._molecule[0])
        for atom, particle in zip(molecule.GetAtoms(), self.particles, strict=True):
            atom.SetAtomMapNum((particle + 1) * mapped)
        return Chem.MolToSmiles(molecule if mapped else Chem.RemoveHs(molecule))

    @property
    def formula(self) -> str:
        return formula_of([self.model.start.atoms[index] for index in self._listed])

    @property
    def name(self) -> str:
        atoms = list(self.model.topology.atoms())
        residues = sorted({atoms[particle].residue for particle in self.particles}, key=lambda residue: residue.index)
        known = (*app.PDBFile._standardResidues, "ACE", "NME", "NH2")
        if self.model.table.name:
            return self.model.table.name
        if 1 < len(residues) <= LONGEST_SEQUENCE and all(residue.name in known for residue in residues):
            return "-".join(residue.name.capitalize() for residue in residues)
        return self.formula

    @property
    def force_field(self) -> str:
        table = self.model.table
        files = [file.name for file in self.model.forcefield if not file.name.startswith("implicit/")]
        return table.origin or ", ".join(files) or (table.prmtop or str(table.xml)).replace("\\", "/").split("/")[-1]

    @property
    def solvent(self) -> str:
        table, system = self.model.table, self.model.system
        if table.solvent == TIP3P:
            return f"TIP3P water ({sum(residue.name == 'HOH' for residue in self.model.topology.residues())} molecules)"
        if table.solvent in DIELECTRICS:
            return f"implicit {table.solvent} (OBC2, dielectric constant {DIELECTRICS[table.solvent]:g})"
        if has_implicit_solvent(system):
            models = [file.path.stem.upper() for file in self.model.forcefield if file.name.startswith("implicit/")]
            model = next(iter(models), str(table.implicit_solvent).upper())
            if table.solvent_dielectric is None:
                return "implicit solvent (generalized Born)"
            what = "water" if 78 <= table.solvent_dielectric <= 80.5 else "solvent"
            return f"implicit {what} ({model}, dielectric constant {table.solvent_dielectric:g})"
        if any(residue.is_water for residue in self.model.start.residues):
            return "explicit water"
        return "explicit solvent" if system.usesPeriodicBoundaryConditions() else "vacuum"
