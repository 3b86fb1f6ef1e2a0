"""Choosing the OpenMM platform for a System, on the machine that is to run it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics import systems
from openmm_bridge.dynamics.runners import HOST_PLATFORMS, Recipe, run
from openmm_bridge.errors import InputError

_PRECISIONS = ("mixed", "single")  # mixed needs doubles, which some GPUs lack: Apple's, for one


@dataclass(frozen=True)
class Wish:
    """Which platforms to try. It holds nothing about one machine, so it can be sent to another."""

    platform: str | None  # None: the fastest
    fixed: bool  # whether no other will do


@dataclass(frozen=True)
class Choice:
    recipe: Recipe
    passed_over: tuple[str, ...]  # each better platform or precision that failed, with OpenMM's reason

    def __str__(self) -> str:
        precision = "" if self.recipe.platform in HOST_PLATFORMS else f", {self.recipe.precision} precision"
        return "; ".join([f"platform {self.recipe.platform}{precision}", *self.passed_over])


def wish_for(system: openmm.System, platform: str | None) -> Wish:
    """A rule decides, not a timing, so that a seed gives the same paths each time."""
    if platform is not None:
        return Wish(platform, fixed=True)
    names = {type(force).__name__ for force in system.getForces()}
    # Up to this size Reference, which has little overhead, is fastest. It is slow at expressions over pairs.
    small = 10 if names & {"CustomGBForce", "CustomNonbondedForce"} else 60
    atoms = system.getNumParticles()
    if systems.independent_particles(system) or (atoms <= small and not system.usesPeriodicBoundaryConditions()):
        return Wish("Reference", fixed=True)
    return Wish("CPU" if atoms < 200 else None, fixed=False)


def _platforms() -> list[str]:
    """The names of the platforms here, fastest first."""
    found = [openmm.Platform.getPlatform(index) for index in range(openmm.Platform.getNumPlatforms())]
    return [platform.getName() for platform in sorted(found, key=lambda platform: -platform.getSpeed())]


def _candidates(wish: Wish) -> list[str]:
    names = _platforms()
    wished = [name for name in names if wish.platform is not None and name.lower() == wish.platform.lower()]
    if not wish.fixed:
        return wished + [name for name in names if name not in wished]
    if not wished:
        raise InputError(f'OpenMM has no platform "{wish.platform}" here. It has {", ".join(names)}.')
    return wished


def choose(xml: str, wish: Wish, positions: Array) -> Choice:
    """The best platform here that gives the forces at float64 `positions`, shaped (1, atom, 3)."""
    return _chosen(xml, wish, positions.tobytes())


@lru_cache(maxsize=8)  # a cluster's worker gets the engine anew with each batch
def _chosen(xml: str, wish: Wish, coordinates: bytes) -> Choice:
    positions = np.frombuffer(coordinates).reshape(1, -1, 3).copy()
    failures: list[str] = []
    for name in _candidates(wish):
        attempts = {"mixed": name} if name in HOST_PLATFORMS else {p: f"{name} in {p} precision" for p in _PRECISIONS}
        for precision, attempt in attempts.items():
            recipe = Recipe(xml, name, precision)
            try:
                run(recipe, "forces", positions)
                return Choice(recipe, tuple(failures))
            except openmm.OpenMMException as error:
                failures.append(f"{attempt} failed: {' '.join(str(error).split())}")
    raise InputError(f"OpenMM cannot run this System on any platform that was tried. {'; '.join(failures)}")
