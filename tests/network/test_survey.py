"""The motions that are found, their wells and their names."""

import numpy as np
import pytest
from toys import ROOT, chain, dipeptide, gated_chain

import openmm_bridge as bridge
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.network.mixture import Axis, Mixture
from openmm_bridge.network.motions import find_motions
from openmm_bridge.network.survey import survey_motions

MOLECULES = ROOT / "benchmarks" / "molecules"


def alone(folder, structure="a.pdb"):
    return bridge.propose_job(folder / structure, forcefield=[str(folder / "gaff2.prmtop")]).system


def surveyed(system):
    survey = survey_motions(system, 0, bridge.Workplace())
    return survey, {profile.motion.name: profile for profile in survey.profiles}


def test_a_torsions_wells_and_barrier_match_its_own_terms():
    terms = [(3, 0.0, 15.0), (1, np.pi / 3, 2.0)]
    survey, profiles = surveyed(
        bridge.MolecularSystem(chain(terms).system, chain().topology, [bridge.State("a", chain().structures[0])])
    )
    profile, angles = profiles["C2_C3"], np.linspace(-np.pi, np.pi, 3600, endpoint=False)
    energies = sum(k * (1 + np.cos(n * angles - phase)) for n, phase, k in terms) / survey.system.bath.kt
    density = np.exp(-energies) / np.exp(-energies).sum()
    assert sorted(10 * round(np.degrees(well.bottom) % 360 / 10) for well in profile.wells) == pytest.approx(
        [60, 180, 300], abs=10
    )
    for well in profile.wells:
        assert well.population == pytest.approx(density[np.cos(angles - well.bottom) > 0.5].sum(), abs=0.08)
    crests = np.sort(energies[[600, 1800, 3000]])
    assert survey.barrier(profile) == pytest.approx(crests[1] - energies.min(), abs=0.7)


def test_a_pyramidal_centre_is_a_motion():
    survey, profiles = surveyed(gated_chain())
    assert sorted(survey.well_names[profiles["inversion_C4"]]) == ["pyramid+", "pyramid-"]


def test_raw_conformers_of_a_drug_have_the_same_motions():
    found = [[(m.name, m.kind) for m in find_motions(alone(MOLECULES / "imatinib", f"conf{n}.pdb"))] for n in range(6)]
    assert all(motions == found[0] for motions in found)
    assert [kind for _, kind in found[0] if kind in ("amide", "ring", "inversion")] == [
        "amide",
        "ring",
        "inversion",
        "inversion",
    ]


def test_a_peptides_wells_have_their_usual_names():
    survey, profiles = surveyed(dipeptide("VAL", extra={"chi1_2": 180}))
    assert sorted(survey.well_names[profiles["chi1_2"]]) == ["anti", "gauche+", "gauche-"]
    omega = profiles["omega3"]
    assert survey.well_names[omega][omega.populations.argmax()] == "trans"


def test_the_equatorial_chair_is_the_commoner():
    network = bridge.kinetic_network(alone(MOLECULES / "methylcyclohexane"), bridge.EnsembleSettings(precision=0.1))
    assert [name.split()[1] for name in network.names] == ["equatorial", "axial", "twist-boat"]


def test_a_biaryl_is_p_where_its_methylated_carbons_make_a_positive_torsion():
    system = bridge.load_job("dimethylbiphenyl").transition
    survey, profiles = surveyed(system)
    (axis,), graph = profiles.values(), system.graph
    j, k = axis.motion.variable.atoms[1:3]
    first, last = (
        next(a for a in graph[own] if a != other and any(graph.degree[b] == 4 for b in graph[a]))
        for own, other in ((j, k), (k, j))
    )
    signs = [dihedral(survey.frame_in(axis, well), (first, j, k, last)) > 0 for well in range(2)]
    assert survey.well_names[axis] == ["P" if positive else "M" for positive in signs]
    assert set(signs) == {True, False}


def test_the_mixtures_force_is_the_slope_of_its_bias_in_both_engines():
    folder, rng = MOLECULES / "imatinib", np.random.default_rng(0)
    system = alone(folder, "conf0.pdb")
    motions = find_motions(system)
    waves = 3 * np.sin(4 * np.pi * np.arange(BINS) / BINS + rng.uniform(0, 7, (2, len(motions), 1)))
    mixture = Mixture(
        [Axis(m, heights, np.ones(BINS, bool), 50, tilt) for m, heights, tilt in zip(motions, *waves, strict=True)],
        None,
    )
    x = system.engine.constrained((system.structures + 0.004 * rng.standard_normal((8, 68, 3))).astype(np.float32))
    levels, step = np.zeros(len(x), int), (5e-5 * rng.standard_normal(x.shape)).astype(np.float32)
    ahead, behind = (mixture.biases(mixture.space.values(x + sign * step))[:, 0] for sign in (1, -1))
    found = (mixture.gradient(x, levels) * step).sum((1, 2))
    assert np.abs(found).max() > 0.01
    np.testing.assert_allclose(found, (ahead - behind) / 2, atol=3e-4, rtol=0.01)

    reference, bath = (
        bridge.MolecularSystem(system.system, system.topology, system.states, engine="openmm"),
        Bath(300, 1e-12, 0.002),
    )
    ends = [s.engine.advance_in_step(x, 0 * x, rng, 10, bath, mixture, levels)[0] for s in (system, reference)]
    assert np.abs(ends[0] - system.engine.advance_in_step(x, 0 * x, rng, 10, bath, None, levels)[0]).max() > 1e-3
    np.testing.assert_allclose(*ends, atol=5e-5)
