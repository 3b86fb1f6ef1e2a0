"""The keys of a job file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from openmm_bridge.validation import Table

OPTION_TABLES = ("training", "sampling", "ensemble", "network", "refinement")
MAX_STATES = 64
ANY_SOURCE = ("name", "origin", "solvent", "box")  # keys of [system]
CONTINUUM = ("implicit_solvent", "salt", "solute_dielectric", "solvent_dielectric")


def _word(value: Any) -> Any:
    return "".join(filter(str.isalnum, value.lower())) if isinstance(value, str) else value


Word = BeforeValidator(_word)  # "HBonds" and "h-bonds" are "hbonds"
Measure = str | float  # a bare number passes here, so that the message about it can name the unit it needs
Atoms = list[StrictInt | str]
Files = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)]
Dielectric = Annotated[float, Field(ge=1, allow_inf_nan=False)]


class SystemTable(Table):
    name: str | None = None  # of the molecule
    forcefield: Files | None = None
    smirnoff: str | None = None
    xml: str | None = None
    prmtop: str | None = None
    top: str | None = None
    psf: str | None = None
    parameters: Files | None = None  # of a psf
    atoms: str | None = None  # a structure that lists the atoms of `xml` in order
    origin: str | None = None  # what the parameters are called
    solvent: str | None = None
    box: Measure | None = None  # the side of a cube of water that is built
    constraints: Annotated[Literal["none", "hbonds", "allbonds", "hangles"], Word] | None = None
    hydrogen_mass: Measure | None = None
    implicit_solvent: Annotated[Literal["hct", "obc1", "obc2", "gbn", "gbn2"], Word] | None = None
    salt: Measure | None = None
    solute_dielectric: Dielectric | None = None
    solvent_dielectric: Dielectric | None = None
    nonbonded: (
        Annotated[Literal["nocutoff", "cutoffnonperiodic", "cutoffperiodic", "ewald", "pme", "ljpme"], Word] | None
    ) = None
    cutoff: Measure | None = None

    @property
    def source(self) -> str:
        return self.only_one("forcefield", "smirnoff", "prmtop", "top", "psf", "xml")

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        source, given = self.source, self.given(*type(self).model_fields)
        if source == "xml" and (others := [key for key in given if key not in ("xml", "atoms", *ANY_SOURCE)]):
            raise ValueError(f"{others[0]} cannot be used with xml, because a saved System already fixes it.")
        if (source == "psf") != (self.parameters is not None):
            raise ValueError("a psf and its parameters go together.")
        if source != "xml" and self.atoms is not None:
            raise ValueError("only xml takes atoms.")
        if (keys := self.given(*CONTINUUM)) and (self.solvent or source in ("smirnoff", "top", "psf")):
            raise ValueError(f'{keys[0]} cannot be used here: give only a solvent by name, as in solvent = "water".')
        if source == "smirnoff" and (keys := self.given("nonbonded", "cutoff")):
            raise ValueError(f"{keys[0]} cannot be used with smirnoff, which is for one molecule without a cutoff.")
        return self


class DynamicsTable(Table):
    temperature: Measure = "300 K"
    friction: Measure = "1 /ps"
    timestep: Measure | None = None
    engine: Annotated[Literal["auto", "batched", "openmm"], Word] = "auto"
    platform: str | None = None


class VariableTable(Table):
    torsion: Atoms | None = None
    angle: Atoms | None = None
    distance: Atoms | None = None
    twist: Atoms | None = None
    pucker: Atoms | None = None
    rmsd: Atoms | str | None = None
    radius_of_gyration: Atoms | str | None = None
    reference: str | None = None
    pattern: list[float] | None = None

    @property
    def kind(self) -> str:
        return self.only_one("torsion", "angle", "distance", "twist", "pucker", "rmsd", "radius_of_gyration")

    @model_validator(mode="after")
    def _reference_fits(self) -> Self:
        if self.kind != "rmsd" and self.reference is not None:
            raise ValueError("only an rmsd takes a reference.")
        if self.kind != "pucker" and self.pattern is not None:
            raise ValueError("only a pucker takes a pattern.")
        return self


class StateTable(Table):
    """Every key but `structure` is the range of a variable."""

    model_config = ConfigDict(extra="allow")
    structure: str


class TransitionTable(Table):
    start: str = Field(alias="from")
    end: str = Field(alias="to")
    horizon: Measure | None = None
    avoid: list[dict[str, Any]] | None = None  # third states, each as ranges of variables


class JobTable(Table):
    system: SystemTable
    dynamics: DynamicsTable = DynamicsTable()
    variables: dict[str, VariableTable] = Field(default_factory=dict)
    states: dict[str, StateTable]
    transition: TransitionTable | None = None  # without it, the job asks for a network
    training: dict[str, Any] | None = None
    sampling: dict[str, Any] | None = None
    ensemble: dict[str, Any] | None = None
    network: dict[str, Any] | None = None
    refinement: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if "structure" in self.variables:
            raise ValueError("a variable cannot be named structure, which is the key of a state's file.")
        if self.transition is None:
            if not 0 < len(self.states) <= MAX_STATES:
                raise ValueError(f"a network needs between 1 and {MAX_STATES} states, not {len(self.states)}.")
            return self
        for name in (self.transition.start, self.transition.end):
            if name not in self.states:
                raise ValueError(f"[transition] names {name}, which is not among the states: {', '.join(self.states)}.")
        if self.transition.start == self.transition.end:
            raise ValueError(f"[transition] goes from {self.transition.start} to itself: name two different states.")
        return self
