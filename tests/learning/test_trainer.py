"""The trainer alone, on a problem with no dynamics, and the pieces that it is built from."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from openmm_bridge import Workplace
from openmm_bridge.learning import trainer
from openmm_bridge.learning.adam import Adam, orthogonalised
from openmm_bridge.learning.network import Features, ValueNetwork, perceptron
from openmm_bridge.learning.rollout import sweep
from openmm_bridge.learning.schedule import PatientSchedule, Schedule
from openmm_bridge.learning.trainer import Outcome, Rollout, fit
from openmm_bridge.learning.weights import Weights
from openmm_bridge.report import figures

GRID = torch.linspace(-1, 1, 64)[:, None]


class Parabola:
    """Its lessons turn wrong from `spoil_at` on."""

    def __init__(self, spoil_at=2.0, stop_at=2.0):
        self.spoil_at, self.stop_at, self.heard = spoil_at, stop_at, []

    def roll_out(self, network, rng, progress):
        if progress >= self.stop_at:
            raise KeyboardInterrupt
        x = torch.tensor(rng.uniform(-1, 1, (256, 1)), dtype=torch.float32)
        return Rollout((x, x**2 + 5 * (progress >= self.spoil_at)), self.review(network, rng))

    def loss(self, network, x, target):
        return (network(x) - target).square().mean()

    def review(self, network, rng):
        errors = (network(GRID) - GRID**2).abs().detach().numpy()
        return Outcome(errors < 0.1, errors)

    def adapt(self, network, hit_fraction, progress):
        self.heard.append(hit_fraction)


def fitted(problem, store, steady=False, threads=2):
    network = perceptron([1, 16, 1], np.random.default_rng(0))
    schedule = Schedule(24, 20, 64, 0.02, 0.5, reviews=6, steady=steady)
    return fit(problem, network, schedule, 0, Workplace(store, threads), "training")


def test_the_best_control_is_kept_when_training_goes_wrong():
    problem = Parabola(spoil_at=0.6)
    training = fitted(problem, {})
    assert problem.heard[-1] == 0
    assert training.kept["hit_fraction"] == 1
    assert (training.network(GRID) - GRID**2).abs().max() < 0.1


@pytest.mark.parametrize("steady", [False, True])
def test_interrupted_training_resumes_to_the_same_network_on_other_cores(monkeypatch, steady):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    store = {}
    with pytest.raises(KeyboardInterrupt):
        fitted(Parabola(stop_at=0.4), store, steady)
    resumed, unbroken = fitted(Parabola(), store, steady), fitted(Parabola(), {}, steady, threads=1)
    assert torch.equal(resumed.network(GRID), unbroken.network(GRID))


@given(st.integers(0, 400), st.integers(1, 300))
def test_patient_training_ends_soon_after_the_cost_stops_falling(falling, most):
    schedule, history, rates = PatientSchedule(most), [], []
    while len(history) < schedule.last_round(history):
        rates.append(schedule.rate(history))
        history.append({"hit_fraction": 0.8, "cost": 50 * 0.99 ** min(len(history), falling)})
    assert min(most, 1.5 * falling) - 1 <= len(history) <= min(most, 1.5 * (falling + 40))
    assert (np.diff(rates) <= 0).all()
    assert 0 < rates[-1] <= 3.5 * schedule.learning_rate / len(history)


def test_training_goes_on_while_no_path_arrives():
    assert PatientSchedule(300).last_round([{"hit_fraction": 0.0, "cost": 5.0}] * 150) == 300


@given(st.integers(0, 1000))
def test_an_orthogonalised_matrix_keeps_its_singular_vectors(seed):
    rng = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(rng.normal(size=(12, 7)), full_matrices=False)
    found = left.T @ orthogonalised(torch.tensor(left * rng.uniform(1, 20, 7) @ right)).numpy() @ right.T
    np.testing.assert_allclose(found, np.eye(7), atol=0.35)
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=1e-8)


def test_the_written_out_gradient_is_autograds():
    rng = np.random.default_rng(0)
    network = ValueNetwork(Features(np.array([2 * np.pi, 0, 3]), rng.random(3), rng.random(3) + 0.5), 2.0, 16, rng, 2)
    torch.nn.init.constant_(network.layers[-1].weight, 0.3)
    network.scale.fill_(7)
    values, momenta = (torch.tensor(rng.normal(size=(9, 3)), dtype=torch.float32, requires_grad=True) for _ in "ab")
    given = torch.linspace(0, 2, 9), torch.arange(9) % 2
    expected = torch.autograd.grad(network(*given, values, momenta).sum(), (values, momenta))
    torch.testing.assert_close(network.gradient(*given, values, momenta), expected)


@given(st.floats(0, 1))
def test_the_optimal_control_of_a_linear_flow_is_its_own_target(rho):
    targets = dict(sweep(3.0, 6, lambda n, q: 0.9 * q, lambda n: 3.0 * 0.9 ** (6 - n), lambda n: rho))
    assert targets == pytest.approx({n: 3.0 * 0.9 ** (6 - n) for n in range(6)})


@given(st.lists(st.floats(-30, 30), min_size=1, max_size=20), st.floats(-1e4, 1e4))
def test_weights_agree_with_plain_arithmetic_at_any_offset(logs, offset):
    plain, weights = np.exp(logs), Weights(np.array(logs) + offset)
    assert weights.effective_sample_size == pytest.approx(plain.sum() ** 2 / np.square(plain).sum())
    assert weights.log_mean == pytest.approx(np.log(plain.mean()) + offset, abs=1e-9)
    counts = np.bincount(weights.resample(50, np.random.default_rng(0)), minlength=len(logs))
    assert np.abs(counts - 50 * plain / plain.sum()).max() < 1 + 1e-6


@pytest.mark.parametrize("spoil", [lambda loss: loss * np.nan, lambda loss: (0 * loss).sqrt()], ids=["loss", "slope"])
def test_a_round_without_a_finite_step_has_no_loss_and_changes_nothing(spoil):
    class Spoilt(Parabola):
        def loss(self, network, x, target):
            return spoil(super().loss(network, x, target))

    network = perceptron([1, 4, 1], np.random.default_rng(0))
    training = fit(Spoilt(), network, Schedule(2, 3, 8, reviews=1), 0, Workplace(), "training")
    assert [(row["loss"], row["skipped_steps"]) for row in training.history] == [(None, 3)] * 2
    assert torch.equal(training.network(GRID), network(GRID))
    assert not len(figures.training(training.history, training.reviews).axes[2].lines[0].get_xdata())


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = (perceptron([1, 4, 1], np.random.default_rng(0)) for _ in range(2))
    adam, reference = Adam(ours, (0.9, 0.99)), torch.optim.Adam(theirs.parameters(), 0.01, (0.9, 0.99))
    for _ in range(20):
        adam.step(adam.gradient(Parabola().loss(ours, GRID, GRID**2)), 0.01)
        reference.zero_grad()
        Parabola().loss(theirs, GRID, GRID**2).backward()
        reference.step()
    assert ours(GRID).abs().max() > 0.1
    torch.testing.assert_close(ours(GRID), theirs(GRID))


def test_the_sweep_mixes_later_controls_into_its_targets_as_the_closed_form_says():
    """With a constant J and ρ, Fₙ = Jᵏρᵏ⁻¹ λ_N + Σ_{m<k} Jᵐρᵐ⁻¹(1−ρ) λ_{n+m}, where k = N − n."""
    slope, rho, controls, terminal = 1.3, 0.6, np.array([5.0, -1.0, 2.0, 7.0, 3.0]), 4.0
    for n, target in sweep(terminal, 5, lambda n, q: slope * q, controls.__getitem__, lambda n: rho):
        later = sum(slope**m * rho ** (m - 1) * (1 - rho) * controls[n + m] for m in range(1, 5 - n))
        assert target == pytest.approx(slope ** (5 - n) * rho ** (4 - n) * terminal + later)
