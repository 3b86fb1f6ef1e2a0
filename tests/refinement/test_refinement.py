"""Refining one potential to another, with toys whose direct answer is at hand."""

import copy
import json
import math
import re

import numpy as np
import openmm
import pytest
from ase.calculators.calculator import Calculator
from dynamics.cases import reference
from hypothesis import given, settings, strategies as st
from openmm import app
from tblite.ase import TBLite
from toys import Measured, chain, chain_terms, write_chain_job

import openmm_bridge as bridge
from openmm_bridge.dynamics.continuum import charged_force
from openmm_bridge.refinement.corrections import Corrections
from openmm_bridge.refinement.fitting import Evaluated, Fit
from openmm_bridge.refinement.frames import in_state
from openmm_bridge.refinement.potentials import ELECTRONVOLT, potential_for
from openmm_bridge.refinement.reweighting import Gaps, factor

QUICK = bridge.EnsembleSettings(n_paths=300, precision=0.04, walkers=64, cycles=60)


def lopsided(terms=None):
    """The chain with a nitrogen at one end, so that its two torsions are not alike."""
    transition = chain(terms)
    list(transition.topology.atoms())[-1].element = app.element.nitrogen
    return transition


def better_chain():
    """A barrier higher by 5 kT, another tilt, and terms that no correction can express."""
    transition = lopsided(chain_terms(barrier=26.0, tilt=0.0))
    ripple = openmm.CustomTorsionForce("1.2*cos(6*theta) + 1.5*sin(3*theta) + 1e3")
    ripple.addTorsion(0, 1, 2, 3)
    transition.system.addForce(ripple)
    transition.system.getForce(0).setBondParameters(1, 1, 2, 0.16, 7e4)
    return transition


class Wrapped(Calculator):
    """A toy as an ASE calculator, which fails at every so many calls."""

    implemented_properties = ("energy", "forces")

    def __init__(self, transition, failing=0, noise=0.0):
        super().__init__()
        self.engine, self.failing, self.noise, self.calls = transition.engine, failing, noise, 0

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        self.calls += 1
        if self.failing and self.calls % self.failing == 0:
            raise RuntimeError("SCF not converged")
        x = atoms.positions[None] / 10
        forces, energy = self.engine.forces(x)[0], self.engine.energies(x)[0]
        energy += self.noise * math.sin(1e4 * atoms.get_distance(0, 4))
        self.results = {"energy": energy / ELECTRONVOLT, "forces": forces / 10 / ELECTRONVOLT}


@pytest.fixture(scope="module")
def first():
    transition = lopsided()
    return transition, bridge.exact_ensemble(transition, settings=QUICK)


@pytest.fixture(scope="module")
def dipeptide():
    transition = bridge.load_job("alanine-dipeptide-implicit").transition
    x = in_state(transition, 0, 128, np.random.default_rng(0)).x
    return transition, Corrections.of(transition, x), x


def test_the_refined_rate_is_that_of_a_direct_run_though_evaluations_fail(first):
    better, workplace = Wrapped(better_chain(), failing=150), bridge.Workplace()
    refined = bridge.refine(*first, better, sampling=QUICK, workplace=workplace)
    direct = bridge.exact_ensemble(better_chain(), settings=QUICK)
    for ours, theirs in ((refined.rate, direct.rate), (refined.reverse_rate, direct.reverse_rate)):
        assert Measured(theirs.per_second, theirs.standard_error).sigmas(ours.per_second, ours.standard_error) < 3.5
        assert ours.standard_error < 0.2 * ours.per_second
    assert first[1].rate.per_second > 30 * refined.rate.per_second
    assert refined.evaluations == better.calls <= 5000
    assert refined.transition.engine.name == "batched"

    again = bridge.refine(*first, better, sampling=QUICK, workplace=workplace)
    assert (again.rate, better.calls) == (refined.rate, refined.evaluations + 1)


def test_too_little_overlap_gives_no_rate(first):
    rough, few = Wrapped(chain(), noise=15.0), bridge.RefinementSettings(max_evaluations=700)
    with pytest.raises(bridge.NotConvergedError, match="overlaps the better potential too little"):
        bridge.refine(*first, rough, few, sampling=QUICK)
    assert rough.calls <= 700


def test_a_run_reports_both_rates_and_saves_the_refitted_system(tmp_path, command):
    folder, source = tmp_path / "run", write_chain_job(tmp_path / "job")
    for file in source.parent.glob("*.pdb"):
        file.write_text(re.sub(r"C5 (.*)C", r"N5 \1N", file.read_text()))
    better = chain(chain_terms(barrier=24.0)).system
    results = bridge.run(bridge.load_job(source), folder, bridge.Request("rate", refine=better))
    summary = json.loads((folder / "summary.json").read_text())
    assert not results.problems
    assert set(summary["rate"]) <= set(summary["refined"])
    raised = summary["refined"]["barrier_kj_per_mol"] - summary["rate"]["barrier_kj_per_mol"]
    assert 8.5 < raised < 10.5  # the crest is 10 kJ/mol higher, and the well is narrower
    saved = openmm.XmlSerializer.deserialize((folder / "refined" / "system.xml").read_text())
    x = results.refinement.ensemble.paths().x[::20]
    assert np.std(reference(saved, x)[1] - reference(better, x)[1]) < 0.5
    assert (folder / "refined" / "paths.h5").exists()
    assert "Refined to another force field" in (folder / "report.html").read_text()
    status, _, message = command("run", folder, "--refine", "b3lyp")
    assert (status, "no potential 'b3lyp'" in message) == (2, True)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_corrected_system_is_linear_in_the_parameters(dipeptide, seed):
    transition, corrections, x = dipeptide
    parameters, x = np.random.default_rng(seed).standard_normal(len(corrections)), x[seed % 100 :][:3]
    before, after = (reference(s, x) for s in (transition.system, corrections.added_to(transition.system, parameters)))
    energies, forces = zip(*map(corrections.derivatives, x), strict=True)
    forces = np.array([parameters @ each for each in forces]).reshape(x.shape)
    np.testing.assert_allclose(after[0] - before[0], forces, atol=2e-4 * np.abs(forces).max())
    assert np.ptp(after[1] - before[1] - np.array(energies) @ parameters) < 0.05


def test_like_atoms_share_their_corrections(dipeptide):
    transition, corrections, x = dipeptide
    methyl = [atom for atom in transition.graph[0] if transition.molecule.numbers[atom] == 1]
    turned = x[0].copy()
    turned[methyl] = x[0][np.roll(methyl, 1)]
    np.testing.assert_allclose(corrections.derivatives(turned)[0], corrections.derivatives(x[0])[0], atol=1e-2)


def test_a_fit_recovers_a_correction_on_frames_that_it_has_not_seen(dipeptide):
    transition, corrections, x = dipeptide
    wanted = (0.2 * np.random.default_rng(0).standard_normal(len(corrections))).clip(*corrections.bounds.T)
    forces, energies = reference(corrections.added_to(transition.system, wanted), x)
    fit = Fit(transition, corrections)
    fit.add(Evaluated(x, energies, forces)[:96], transition)
    refitted = reference(corrections.added_to(transition.system, fit.parameters(2e-4)), x[96:])[1]
    assert np.std(refitted - energies[96:]) < 0.3 < 3 < np.std(transition.engine.energies(x) - energies)


def test_the_factors_error_covers_a_normal_gap():
    rng, misses = np.random.default_rng(0), []
    for _ in range(200):
        top, bottom = (Gaps(rng.normal(0, spread, 800), np.arange(800) % 64) for spread in (1.5, 1.0))
        found = factor(top, bottom)
        misses.append(abs(math.log(found.value) - (1.5**2 - 1.0) / 2) > 2 * found.relative_error)
    assert np.mean(misses) < 0.08


def test_gfn2_has_the_charge_and_the_jobs_solvent_through_either_interface(dipeptide):
    transition, _, x = dipeptide
    system = copy.deepcopy(transition.system)
    charge, *size = charged_force(system).getParticleParameters(0)
    charged_force(system).setParticleParameters(0, charge._value + 2, *size)
    dication = transition.with_forces(system)
    step = 2e-4 * np.random.default_rng(0).standard_normal(x[0].shape)
    frames = np.array([x[0], x[0] + step, x[0] - step])
    energies, forces = potential_for(dication, "GFN2-xTB").evaluate(frames)
    assert energies[2] - energies[1] == pytest.approx(2 * (forces[0] * step).sum(), rel=0.02)
    through_ase = potential_for(dication, lambda: TBLite(verbosity=0)).evaluate(frames)
    np.testing.assert_allclose(through_ase[0], energies, rtol=0, atol=0.05)
    np.testing.assert_allclose(through_ase[1], forces, rtol=0, atol=2)

    dry = bridge.load_job("alanine-dipeptide-implicit", solvent="none").transition
    wet_energy, dry_energy = (potential_for(each, "gfn2").evaluate(x[:1])[0] for each in (transition, dry))
    solvation = transition.engine.energies(x[:1]) - dry.engine.energies(x[:1])
    np.testing.assert_allclose(wet_energy - dry_energy, solvation, atol=0.01)
    assert energies[0] - wet_energy[0] > 1000  # two ionisations
