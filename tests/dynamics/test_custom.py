"""Custom forces and the remaining built-in ones, against OpenMM's Reference platform."""

import numpy as np
import openmm
import pytest
from dynamics.cases import BATH, reference
from hypothesis import assume, given, settings, strategies as st

from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.batched.model import UnsupportedError
from openmm_bridge.dynamics.batched.tables import read_model

ATOMS = 7
TURN = 1.9 * np.arange(ATOMS)
HELIX = 0.3 * np.stack([np.cos(TURN), np.sin(TURN), 0.15 * TURN], axis=1)
# Each keeps its argument within the function's domain, and its value of a usual size.
UNARY = [
    *(f"{name}({{}})" for name in ("sin", "cos", "atan", "tanh", "erf", "erfc", "abs", "square", "step", "delta")),
    *(f"{name}(sin({{}}))" for name in ("exp", "sinh", "cosh", "tan", "sec", "cube")),
    *(f"{name}(2.2 + cos({{}}) / 2)" for name in ("sqrt", "log", "recip", "cot", "csc")),
    *(f"{name}(.9*sin({{}}))" for name in ("asin", "acos")),
    *("floor({} + 0.37)", "ceil({} + 0.37)", "(-{})", "-sin({})^2", "(2 + sin({}))^-3", "(2 + sin({}))^1.5"),
]
BINARY = ["({} + {})", "({}-{})", "{} * {}", "{} / (2 + cos({}))", "min({}, {})", "max({}, {})"]
BINARY += ["atan2({}, 2e-1 + cos({})^2)", "(1.5 + sin({}))^cos({} + Q)", "select(step(Q - 0.6), {}, {})"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["Q", "Q", "P", "lambda", "or", "0.7", "02"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=6,
)


def system_of(*forces):
    system = openmm.System()
    for _ in range(ATOMS):
        system.addParticle(12)
    for force in forces:
        system.addForce(force)
    return system


def assert_matches(system, seed=0):
    x = (HELIX + np.random.default_rng(seed).normal(0, 0.02, (19, ATOMS, 3))).astype(np.float32)
    engine, (forces, energies) = make_engine(system, x[0], BATH, engine="batched", confirm=False), reference(system, x)
    np.testing.assert_allclose(engine.forces(x), forces, rtol=0, atol=1e-4 * max(np.abs(forces).max(), 1))
    np.testing.assert_allclose(engine.energies(x), energies, rtol=1e-4, atol=2e-4)


def pair_force(expression, rng):
    force = openmm.CustomNonbondedForce(expression)
    force.addPerParticleParameter("p")
    for _ in range(ATOMS):
        force.addParticle([rng.uniform(0.2, 1)])
    force.addExclusion(3, 1)
    return force


@settings(max_examples=120)
@given(EXPRESSIONS, st.sampled_from(["Bond", "Angle", "Torsion", "Nonbonded"]), st.integers(0, 1000))
def test_any_expression_matches(expression, kind, seed):
    assume("Q" in expression or "or" in expression)
    rng, coordinate = np.random.default_rng(seed), "r" if kind in ("Bond", "Nonbonded") else "theta"
    text = f"{expression}; or = Q * half; half=P/2".replace("Q", coordinate)
    if kind == "Nonbonded":
        force = pair_force(text.replace("P", "(p1 * p2)"), rng)
    else:
        force, size = getattr(openmm, f"Custom{kind}Force")(text), ["Bond", "Angle", "Torsion"].index(kind) + 2
        getattr(force, f"addPer{kind}Parameter")("P")
        for _ in range(11):
            getattr(force, f"add{kind}")(*rng.permutation(ATOMS)[:size].tolist(), [rng.uniform(0.2, 1)])
    force.addGlobalParameter("lambda", 1.3)
    assert_matches(system_of(force), seed)


def test_cutoffs_switches_groups_and_tables_of_pairs_match():
    rng = np.random.default_rng(0)
    force = pair_force("table(3 * p1, 3 * p2) * exp(-r) + list(3 * p1 * p2)", rng)
    heights = rng.normal(size=(4, 4))
    force.addTabulatedFunction("table", openmm.Discrete2DFunction(4, 4, (heights + heights.T).ravel()))
    force.addTabulatedFunction("list", openmm.Discrete1DFunction(heights[0]))
    system = system_of(force)
    assert_matches(system)
    force.setNonbondedMethod(force.CutoffNonPeriodic)
    force.setCutoffDistance(0.55)
    assert_matches(system)
    force.setUseSwitchingFunction(True)
    force.setSwitchingDistance(0.3)
    assert_matches(system)
    force.addInteractionGroup([0, 1, 2], [1, 2, 3, 6])
    force.addInteractionGroup([6], [0, 5])
    assert_matches(system)


def test_lennard_jones_in_an_expression_runs_as_plain_pairs():
    force = pair_force("4*e*((s/r)^12-(s/r)^6) + p1*p2/r; s=(p1+p2)/4; e=sqrt(p1*p2)", np.random.default_rng(0))
    system = system_of(force)
    assert not len(read_model(system).custom.groups)
    assert_matches(system)


@given(st.lists(st.floats(-9, 9), min_size=6, max_size=6), st.permutations(range(ATOMS)))
def test_ryckaert_bellemans_torsions_match(coefficients, order):
    force = openmm.RBTorsionForce()
    force.addTorsion(*order[:4], *coefficients)
    assert_matches(system_of(force))


@pytest.mark.parametrize(
    "expression",
    [
        "__import__('pathlib').Path('ran').touch()",
        "r.real",
        "r +",
        "unknown(r)",
        "sin(r, r)",
        "(" * 5000 + "r" + ")" * 5000,
        "a0;" + ";".join(f"a{n}=a{n + 1}*sin(a{n + 1})" for n in range(60)) + ";a60=r",
        "(" * 40 + "r" + "^24)" * 40,
    ],
    ids=lambda text: text[:12],
)
def test_text_that_cannot_be_compiled_is_left_to_openmm_and_never_runs(expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    force = openmm.CustomBondForce(expression)
    force.addBond(0, 1, [])
    with pytest.raises(UnsupportedError, match="expression"):
        read_model(system_of(force))
    assert not list(tmp_path.iterdir())
