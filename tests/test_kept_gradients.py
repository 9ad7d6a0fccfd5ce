"""What becomes of a parameter's gradient between backward passes and steps."""

import copy
import sys
import threading
import warnings

import numpy as np
import pytest
from helpers import assert_close
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import minigrad as mg
from minigrad import nn, optim

COUNT = 4
GROUPS = [(0, 1), (2, 3), (1, 2), (0, 1, 2, 3)]  # The parameters of each optimizer.
some = st.sets(st.integers(0, COUNT - 1), min_size=1).map(sorted)
one, an_optimizer = st.integers(0, COUNT - 1), st.integers(0, len(GROUPS) - 1)


def coupled(parameters):
    return sum((i + 1) * p for i, p in enumerate(parameters)) ** 2 / 20


class Training(RuleBasedStateMachine):
    """The same calls on PyTorch and on minigrad. A user of PyTorch must clear a gradient once it has been used.

    If `is_careful`, the program does so on both sides, and nothing may raise unless it relies on a mixed sum.
    Otherwise only PyTorch's side does, and minigrad must come to the same result by itself, or raise.
    """

    is_careful = False

    def __init__(self):
        super().__init__()
        import torch

        self.torch = torch
        self.theirs = [torch.tensor(1.0 + i, dtype=torch.float64, requires_grad=True) for i in range(COUNT)]
        self.ours = [mg.parameter(1.0 + i) for i in range(COUNT)]
        self.their_optimizers = [torch.optim.SGD([self.theirs[i] for i in g], 0.05, momentum=0.5) for g in GROUPS]
        self.our_optimizers = [optim.SGD([self.ours[i] for i in g], 0.05, momentum=0.5) for g in GROUPS]
        self.used = {}  # For each parameter whose gradient has been used, the optimizers that did.
        self.has_raised = False
        if self.is_careful:
            self.clear(range(COUNT))

    def clear(self, indices, ours=True):
        for i in list(indices):
            self.theirs[i].grad = None
            self.used.pop(i, None)
            if ours:
                self.ours[i].grad = None

    def attempt(self, action):
        try:
            return action()
        except RuntimeError as error:
            assert "zero_grad" in str(error) and not self.is_careful
            self.has_raised = True

    @rule(chosen=some)
    def backward(self, chosen):
        if any(self.ours[i].requires_grad for i in chosen):
            reached = [i for i in chosen if self.ours[i].requires_grad]
            # A used gradient that the pass does not reach is cleared by hand: minigrad may keep it for reading.
            self.clear([i for i in self.used if i not in reached and self.ours[i].grad is not None])
            self.clear(self.used, ours=self.is_careful)
            coupled([self.theirs[i] for i in chosen]).backward()
            coupled([self.ours[i] for i in chosen]).backward()

    @rule(k=an_optimizer)
    def step(self, k):
        self.has_raised = False
        self.attempt(self.our_optimizers[k].step)
        if not self.has_raised:
            hidden = {i: self.theirs[i].grad for i in GROUPS[k] if k in self.used.get(i, ())}
            for i in hidden:
                self.theirs[i].grad = None
            self.their_optimizers[k].step()
            for i in GROUPS[k]:
                self.theirs[i].grad = hidden.get(i, self.theirs[i].grad)
                if self.theirs[i].grad is not None:
                    self.used.setdefault(i, set()).add(k)

    @rule(i=one)
    def update_by_hand(self, i):
        grad = self.attempt(lambda: self.ours[i].grad)
        if grad is not None:
            self.ours[i].data -= 0.01 * grad
            self.theirs[i].data -= 0.01 * self.theirs[i].grad
            self.used.setdefault(i, set())

    @rule(k=an_optimizer, set_to_none=st.booleans())
    def zero_grad(self, k, set_to_none):
        self.our_optimizers[k].zero_grad(set_to_none)
        self.their_optimizers[k].zero_grad(set_to_none)
        for i in GROUPS[k]:
            self.used.pop(i, None)

    @rule(i=one, wanted=st.booleans())
    def freeze(self, i, wanted):
        self.ours[i].requires_grad = self.theirs[i].requires_grad = wanted

    @invariant()
    def agree(self):
        for ours, theirs in zip(self.ours, self.theirs):
            assert ours.item() == pytest.approx(theirs.item(), rel=1e-12)
            self.has_raised = False
            grad = self.attempt(lambda ours=ours: ours.grad)
            if not self.has_raised:
                assert grad is None if theirs.grad is None else grad == pytest.approx(theirs.grad.item(), rel=1e-12)


class CarefulTraining(Training):
    is_careful = True


@pytest.mark.parametrize("machine", [Training, CarefulTraining])
def test_each_outcome_is_pytorchs_or_an_error(machine):
    pytest.importorskip("torch")
    options = settings(max_examples=200, stateful_step_count=30, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(machine, settings=options)


def gan(run, clear):
    g, d = mg.parameter(0.5, name="g"), mg.parameter(0.3, name="d")
    for_g, for_d = optim.SGD([g], 0.1), optim.SGD([d], 0.1)

    @run
    def one_round():
        clear(d)
        (-np.log(mg.sigmoid(2 * d)) - np.log(1 - mg.sigmoid(d * g.detach()))).backward()
        for_d.step()
        clear(g)
        (-np.log(mg.sigmoid(d * g))).backward()
        for_g.step()

    for _ in range(50):
        one_round()
    return g.item(), d.item()


def test_a_gan_with_zero_grad(run):
    assert_close(gan(run, lambda p: setattr(p, "grad", None)), [1.379656, 0.260995], 1e-6)


@pytest.mark.parametrize("clear", [lambda grad: grad.fill(0), lambda grad: np.multiply(grad, 0, out=grad)])
def test_a_gan_that_clears_its_gradients_in_place(clear):
    assert_close(gan(lambda f: f, lambda p: p.grad is None or clear(p.grad)), [1.379656, 0.260995], 1e-6)


def test_a_gan_without_zero_grad_raises(run):
    with pytest.raises(RuntimeError, match="gradient of d .* zero_grad"):
        gan(run, lambda p: None)


def test_a_body_that_was_left_out_never_gets_its_summed_gradients(run):
    body, head = mg.parameter(1.0), mg.parameter(1.0)

    @run
    def step(optimizer):
        ((body * head - 2) ** 2).backward()
        optimizer.step()

    only_head, everything = optim.SGD([head], 0.01), optim.SGD([body, head], 0.01)
    for _ in range(100):
        step(only_head)
    before = body.item(), head.item()
    with pytest.raises(RuntimeError, match="zero_grad"):
        step(everything)
    assert before == (body.item(), head.item()) == (1, pytest.approx(2 - 0.98**100))
    everything.zero_grad()
    step(everything)
    assert body.item() == pytest.approx(1 + 0.02 * 0.98**100 * before[1])


def test_zero_grad_asks_for_pytorchs_sum():
    slow, fast = mg.parameter(1.0), mg.parameter(1.0)
    slow.grad = None
    for _ in range(2):
        (slow * fast).backward()
        fast -= 0.5 * fast.grad
    assert slow.grad == 1.5


@pytest.mark.non_finite
@pytest.mark.filterwarnings("ignore::minigrad.NonFiniteWarning")
@pytest.mark.parametrize("clips", [False, True])
def test_a_loop_goes_on_after_a_rejected_step(run, clips):
    w, other = mg.parameter(1.0), mg.parameter(0.0)
    first, second = optim.SGD([w], 0.1), optim.SGD([other], 0.1)

    @run
    def step(x):
        ((w * x) ** 2 + other).backward()
        if clips:
            optim.clip_grad_norm_([w], 10)
        first.step()
        second.step()

    rejected = 0
    for x in (1.0, np.nan, 1.0, 1.0, 1.0):
        try:
            step(x)
        except FloatingPointError:
            rejected += 1
    assert (rejected, w.item(), other.item()) == (1, pytest.approx(0.4096), pytest.approx(-0.4))


def test_two_optimizers_both_apply_a_gradient(run):
    w = mg.parameter(1.0)
    first, second = optim.SGD([w], 0.1), optim.SGD([w], 0.2)

    @run
    def step():
        (w * w).backward()
        first.step()
        second.step()

    step()
    assert w.item() == pytest.approx(0.4)


@pytest.mark.parametrize("first_loss", [lambda a, b: a * b, lambda a, b: b * 1])
def test_clipping_does_not_revive_a_used_gradient(first_loss, run):
    a, b = mg.parameter(1.0), mg.parameter(1.0)
    optimizer = optim.SGD([a, b], 0.1)

    @run
    def step(loss):
        loss(a, b).backward()
        for p in (a, b):
            if p.grad is not None:
                p.grad = np.clip(p.grad, -5, 5)
        optimizer.step()

    for loss in (first_loss, lambda a, b: a * 1, first_loss, lambda a, b: a * 1):
        before = b.item()
        step(loss)
        assert (b.item() != before) == (loss is first_loss)


def test_an_update_by_hand_does_not_repeat_a_used_gradient():
    a, b = mg.parameter(1.0), mg.parameter(1.0)
    for loss in (lambda: a + b, lambda: a * 1):
        loss().backward()
        for p in (a, b):
            if p.grad is not None:
                p -= 0.25 * p.grad
    assert (a.item(), b.item()) == (0.5, 0.75)


def test_a_used_gradient_of_an_unrelated_model_can_be_read_but_not_revived():
    a, b = mg.parameter(1.0), mg.parameter(1.0)
    (3 * b).backward()
    optim.SGD([b], 0.1).step()
    (a * a).backward()
    assert b.grad == 3
    with pytest.raises(RuntimeError, match="zero_grad"):
        b.grad = np.clip(b.grad, -5, 5)


def test_an_update_by_hand_does_not_repeat_the_used_gradient_of_an_unrelated_loss():
    a, b = mg.parameter(1.0), mg.parameter(1.0)
    (a * a).backward()
    a -= 0.1 * a.grad
    (b * b).backward()
    with pytest.raises(RuntimeError, match="zero_grad"):
        a -= 0.1 * a.grad
    assert a.item() == 0.8


def test_gradients_that_are_set_by_hand_are_applied_each_time():
    w = mg.parameter(0.0)
    optimizer = optim.SGD([w], 1)
    for _ in range(3):
        w.grad = 2.0
        optimizer.step()
        assert w.grad == 2
    assert w.item() == -6


def test_freezing_and_unfreezing(run):
    model = nn.Sequential(nn.Linear(2, 2, seed=0), nn.Linear(2, 1, seed=0))
    optimizer = optim.SGD(model.parameters(), 0.1)

    @run
    def step():
        model(np.ones(2)).sum().backward()
        optimizer.step()

    for wanted in (False, True, False):
        for p in model[0].parameters():
            p.requires_grad = wanted
        before = model[0].weight.numpy()
        step()
        assert np.array_equal(model[0].weight.data, before) != wanted
    assert len(copy.deepcopy(model).parameters()) == 4 and "requires_grad=False" in repr(model[0].bias)


def test_threads_lose_no_gradient(run):
    w, interval = mg.parameter(np.ones(2000)), sys.getswitchinterval()
    add = run(lambda: w.sum().backward())
    threads = [threading.Thread(target=lambda: [add() for _ in range(300)]) for _ in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert set(w.grad) == {1200}


@pytest.mark.parametrize("rounds", [100, 1100])
def test_rebinding_is_right_and_warns_once_when_it_is_slow(rounds):
    w, b = mg.parameter(1.0), mg.parameter(2.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(rounds):
            (w * w + b * b).backward()
            w = (w - 0.001 * w.grad) * 1
            b = (b - 0.001 * b.grad) * 1
    assert_close([w.item(), b.item()], [0.998**rounds, 2 * 0.998**rounds])
    assert ["-=" in str(warning.message) for warning in caught] == ([True] if rounds > 1000 else [])


def test_a_state_that_moves_on_has_a_gradient_in_each_round():
    h = mg.parameter(1.0)
    for i in range(1, 10):
        h = h + 0.1
        loss = h * h
        loss.backward()
        assert h.grad == pytest.approx(2 + 0.2 * i)


def test_data_updates_a_parameter(run):
    p, q = mg.parameter([1.0, 2]), mg.parameter(1.0)

    @run
    def step():
        (np.sum(p * p) + q * q).backward()
        p.data -= 0.25 * p.grad
        q.data = q.data - 0.25 * q.grad

    step()
    old = p.data
    step()
    assert (p.tolist(), q.item(), old.tolist(), type(old + 1)) == ([0.25, 0.5], 0.25, [0.5, 1], np.ndarray)
    with pytest.raises(ValueError, match="read-only"):
        old -= p.data
