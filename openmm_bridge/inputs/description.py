"""What was understood of a job, in words."""

from collections.abc import Iterator
from typing import Any

from openmm_bridge.inputs.about import About
from openmm_bridge.inputs.schema import ANY_SOURCE, JobTable
from openmm_bridge.inputs.selection import label_of, select
from openmm_bridge.molecular_system import MolecularSystem, shown


def _in_words(ranges: dict[str, Any]) -> str:
    return ", ".join(f"{key} from {low} to {high}" for key, (low, high) in ranges.items())


def description(job: JobTable, about: About, question: MolecularSystem) -> list[str]:
    model = about.model
    system, bath = model.system, question.bath
    settings = job.system.model_dump(exclude_none=True, exclude={"forcefield", *ANY_SOURCE})
    sites = sum(map(system.isVirtualSite, range(system.getNumParticles())))
    sizes = [f"{system.getNumParticles() - sites} atoms", f"{model.topology.getNumResidues()} residues"]
    sizes += [f"{sites} virtual sites"] * bool(sites) + [f"{system.getNumConstraints()} constraints"]
    if question.box is not None:
        sizes.append("periodic box " + " × ".join(f"{side:.3f}" for side in question.box.diagonal()) + " nm")
    smiles = about.smiles() if model.start.molecule or model.saved_system else None
    lines = [
        f"Molecule: {about.name}" + (f", {smiles}" if smiles and smiles != about.name else ""),
        f"System: {', '.join(sizes)}",
        f"Force field: {', '.join(file.name for file in model.forcefield) or about.force_field}",
        f"Solvent: {about.solvent}",
        f"Settings: {', '.join(f'{key} = {value}' for key, value in settings.items())}",
        f"Forces: {', '.join(type(force).__name__ for force in system.getForces())}",
        f"Dynamics: {bath.temperature:g} K, friction {bath.friction:g} /ps, time step {1000 * bath.timestep:g} fs",
    ]
    names = [state.name for state in question.states]
    measured = list(question.space.values(question.structures).T) if job.variables else []
    for variable, values in zip(question.space.variables, measured, strict=True):
        table = job.variables[variable.name]
        wanted = getattr(table, table.kind)
        if isinstance(wanted, str) or len(wanted) > 8:
            atoms = f"{len(variable.atoms)} atoms" + (f" ({wanted})" if isinstance(wanted, str) else "")
        else:
            atoms = " ".join(str(label_of(model.start, i)) for i in select(model.start, wanted, variable.name))
        lines.append(
            f"Variable {variable.name}: {table.kind.replace('_', ' ')} of {atoms}"
            + (f" from {table.reference}" if table.reference else "")
            + "; "
            + ", ".join(f"{shown(variable, value)} in {name}" for name, value in zip(names, values, strict=True))
        )
    return [*lines, *_states_in_words(job, question), *(f"Note: {note}" for note in model.notes)]


def _states_in_words(job: JobTable, question: MolecularSystem) -> Iterator[str]:
    if not question.regions:
        yield f"Structure: {job.states[question.states[0].name].structure}. Its slow motions are sought"
        return
    roles = ("Start state", "End state") if job.transition else ("State",) * len(question.states)
    for role, state in zip(roles, question.states, strict=True):
        entry = job.states[state.name]
        yield f"{role} {state.name} ({entry.structure}): {_in_words(entry.model_extra or {})}"
    if job.transition is None:
        yield "No [transition] is named, so the network among these states is sought"
        return
    for ranges in job.transition.avoid or []:
        yield f"Third state: {_in_words(ranges)}. Only transitions that stay out of it are counted"
    yield f"Horizon: {'chosen during training' if question.horizon is None else f'{question.horizon:g} ps'}"
