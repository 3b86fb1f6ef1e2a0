"""The states of a network: every combination of the wells of some factors.

A factor is a motion, or the user's own states together with the wells that lie between them. A state is a row of wells,
one for each factor, and its label is that row as one number. Only states that walkers visit are ever listed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array
from openmm_bridge.molecular_system import OUTSIDE, MolecularSystem
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.wells import Profile
from openmm_bridge.transition import Transition
from openmm_bridge.variables.space import Region, Space, State, labels_in, range_table
from openmm_bridge.variables.spans import Ranges, Span, ranges_of

MAX_CELLS = 256  # combinations of the wells of the motions that the user's ranges limit
AMBIGUOUS = -1


@dataclass(frozen=True, eq=False)
class Factor:
    """`table` gives its well for each combination of the wells of its `profiles`. Its first `given` are the user's."""

    name: str
    wells: list[str]
    cores: list[Ranges]
    profiles: list[Profile]
    table: Array
    given: int = 0

    @classmethod
    def of_motion(cls, survey: Survey, profile: Profile) -> "Factor":
        cores = [ranges_of([well.core]) for well in profile.wells]
        return cls(profile.motion.name, survey.well_names[profile], cores, [profile], np.arange(len(cores)))

    def label(self, wells: Sequence[int]) -> str:
        """The name of one of its wells, or of some together."""
        return f"{self.name} {'/'.join(self.wells[well] for well in wells)}".strip()


def _claimed(survey: Survey, profile: Profile, region: Region, home: int | None) -> list[int]:
    """The wells of a motion that a region lies in. `home` is that of the region's structure, if it has one."""
    system, motion = survey.system, profile.motion.variable
    columns = [c for c in region.bounds if system.sites(motion) & system.sites(system.space.variables[c])]

    def meets(well: int) -> bool:
        core = profile.wells[well].core
        for column in columns:
            if system.space.variables[column] is motion:
                span = Span(motion, *region.bounds[column])
                return span.holds(core.low) or core.holds(span.low)
        values = system.space.values(survey.frame_in(profile, well))
        return all(region.holds(column, values[column]) for column in columns)

    return [well for well in range(len(profile.wells)) if well == home or meets(well)]


def given_factor(survey: Survey, profiles: list[Profile]) -> Factor:
    """The user's states, those to avoid, and each combination of the wells of `profiles` that none of them meets."""
    system = survey.system
    regions = [*system.regions, *system.avoided]
    names = [state.name for state in system.states] + [f"avoided {n + 1}" for n in range(len(system.avoided))]
    cores = [ranges_of(Span(system.space.variables[c], *ends) for c, ends in r.bounds.items()) for r in regions]
    homes = {profile: [*survey.homes(profile), *[None] * len(system.avoided)] for profile in profiles}
    claims = [[_claimed(survey, p, region, homes[p][index]) for p in profiles] for index, region in enumerate(regions)]
    for index, claim in enumerate(claims):  # so that a state and a well on the way differ in a common variable
        sole = [
            profile.wells[wells[0]].basin for profile, wells in zip(profiles, claim, strict=True) if len(wells) == 1
        ]
        cores[index] = ranges_of(sole) | cores[index]
    table = np.empty([len(profile.wells) for profile in profiles], int)
    for cell in product(*map(range, table.shape)):
        owners = [index for index, claim in enumerate(claims) if all(map(list.__contains__, claim, cell))]
        table[cell] = len(names) if not owners else owners[0] if len(owners) == 1 else AMBIGUOUS
        if not owners:
            wells = list(zip(profiles, cell, strict=True))
            names.append(", ".join(f"{p.motion.name} {survey.well_names[p][well]}" for p, well in wells))
            cores.append(ranges_of(p.wells[well].core for p, well in wells))
    return Factor("", names, cores, profiles, table, len(regions))


@dataclass(frozen=True, eq=False)
class Partition:
    """`system` says which motions are held."""

    system: MolecularSystem
    factors: list[Factor]

    @property
    def profiles(self) -> list[Profile]:
        return [profile for factor in self.factors for profile in factor.profiles]

    @cached_property
    def space(self) -> Space:
        """The user's variables, then those of the other motions."""
        variables = [*self.system.space.variables, *(profile.motion.variable for profile in self.profiles)]
        return Space(list(dict.fromkeys(variables)), self.system.box)

    def column(self, profile: Profile) -> int:
        return self.space.variables.index(profile.motion.variable)

    @cached_property
    def _cores(self) -> list[list[Region]]:
        return [[Region(factor.name, core, self.space) for core in factor.cores] for factor in self.factors]

    @cached_property
    def _ranges(self) -> list[Array]:
        return [range_table(regions) for regions in self._cores]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.wells) for factor in self.factors)

    def cores(self, values: Array) -> Array:
        """Map values of `space` to the well in whose core each frame lies, or OUTSIDE, shaped (frame, factor)."""
        return np.stack([labels_in(ranges, values) for ranges in self._ranges], axis=-1, dtype=int)

    def basins(self, values: Array) -> Array:
        """The same for the well that each frame most likely visited last."""
        wells = self.cores(values)
        for index, (factor, regions) in enumerate(zip(self.factors, self._cores, strict=True)):
            guess = factor.table[tuple(p.well_at(values[:, self.column(p)]) for p in factor.profiles)]
            if (factor.table == AMBIGUOUS).any():
                nearest = np.argmin([region.distance(values) for region in regions[: factor.given]], axis=0)
                guess = np.where(guess == AMBIGUOUS, nearest, guess)
            wells[:, index] = np.where(wells[:, index] == OUTSIDE, guess, wells[:, index])
        return wells

    def labels(self, wells: Array) -> Array:
        """Map rows of wells to the labels of states. A row that is OUTSIDE in any factor is so as a whole."""
        labels = np.ravel_multi_index(tuple(np.moveaxis(wells, -1, 0)), self.shape, mode="clip")
        return np.where((wells == OUTSIDE).any(-1), OUTSIDE, labels)

    def wells(self, labels: Array) -> Array:
        return np.stack(np.unravel_index(labels, self.shape), axis=-1)

    def transition(self, factor: int, ends: Sequence[int], structures: Array, avoid: Sequence[int]) -> Transition:
        """The change between two wells of a factor, whatever the others do."""
        system, own = self.system, self.factors[factor]
        named = {name for well in (*ends, *avoid) for name in own.cores[well]}
        variables = [v for v in self.space.variables if v in system.space.variables or v.name in named]
        start, end = (State(own.label([well]), x, own.cores[well]) for well, x in zip(ends, structures, strict=True))
        transition = Transition(
            system.system,
            system.topology,
            variables,
            start,
            end,
            temperature=system.bath.temperature * unit.kelvin,
            friction=system.bath.friction / unit.picosecond,
            timestep=system.bath.timestep * unit.picosecond,
            avoid=[own.cores[well] for well in avoid],
            engine=system.engine_choice,
            platform=system.platform,
        )
        transition.engine = system.engine
        return transition.holding(system.holds or ())
