"""What a node records: the op as typed, where it was typed, and all the results of a joint computation."""

import contextvars
import sys
import threading

import numpy as np
import pytest
from helpers import bce
from programs import program

import minigrad as mg
from minigrad.core import Joint, Op, Tensor
from minigrad.eager.ancestry import ancestors
from minigrad.eager.interpreter import Eager, current, node_of
from minigrad.eager.routes import all_parents, computed
from minigrad.eager.sites import location
from minigrad.eager.stable.marks import CANCELLED, EXTREME, WATCHED
from minigrad.ops import linalg


def test_a_node_is_as_typed_and_its_stable_form_is_a_route():
    z = mg.parameter(800.0)
    a = mg.sigmoid(z)
    node = node_of(np.log(1 - a))
    assert [n.op.name for n in ancestors([node])] == ["leaf", "sigmoid", "subtract", "log"]
    assert (node.value, list(computed(node).parents)) == (-800, [node_of(z)])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + 1,
        lambda x: np.ones(3, int) * x,
        lambda x: -x,
        lambda x: np.exp(x),
        lambda x: mg.sigmoid(x),
        lambda x: np.log(mg.sigmoid(x)),
        lambda x: x.mean(),
        lambda x: np.std(x, axis=0),
        lambda x: x[1:],
        lambda x: x.T,
        lambda x: np.linalg.eigh(np.outer(x, x))[1],
        lambda x: mg.nn.Linear(3, 2)(x),
    ],
)
def test_a_node_remembers_where_it_was_typed(f):
    site = node_of(f(mg.parameter([1, 2, 3]))).site
    assert site[0] is f.__code__ and location(site) == f"test_nodes.py, line {f.__code__.co_firstlineno}"


def test_the_warning_names_the_line_at_fault():
    root, line = np.sqrt(mg.parameter([1, 0])), sys._getframe().f_lineno
    with pytest.warns(mg.NonFiniteWarning, match=f"test_nodes.py, line {line}"):
        (root * root).sum().backward()


@pytest.mark.parametrize("joint", [linalg.eigensystem, linalg.thin_svd], ids=["eigh", "svd"])
def test_a_factorisation_is_computed_once(joint, monkeypatch, run):
    calls, forward = [], joint.forward
    monkeypatch.setattr(joint, "forward", lambda a: calls.append(a) or forward(a))
    factorise = np.linalg.eigh if joint is linalg.eigensystem else np.linalg.svd
    gradient, a = run(mg.grad(lambda a: sum(np.sum(part**4) for part in factorise(a)))), np.array([[2.0, 1], [1, 5]])
    gradient(a)
    calls.clear()
    gradient(a)
    assert len(calls) == 1


@pytest.mark.parametrize("make", [mg.parameter, lambda x: Tensor(x, requires_grad=True)], ids=["eager", "core"])
def test_a_joint_may_begin_with_a_result_that_has_no_gradient(make):
    joint = Joint(lambda x: (np.sign(x), abs(x)), Op("sign", np.sign), Op("size", abs, lambda g, out, x: g * out[0]))
    x = make(-2.0)
    for expected in (2, 4):
        (joint(x)[1] + 3 * x).backward()
        assert x.grad == expected
        x.assign(2.0)


def marks(node):
    return [bool(mark.of(node)) for mark in (WATCHED, EXTREME, CANCELLED)]


def described(root):
    graph = ancestors([node_of(root)], all_parents)
    return sorted(
        (n.op.name, computed(n).op.name, n.value.tobytes(), n.requires_grad, marks(n), len(n.parents)) for n in graph
    )


@pytest.mark.parametrize("seed", range(60))
def test_the_short_cut_makes_the_interpreters_nodes(seed):
    _, f, args = program(seed, 8)

    def loss():
        x, v = map(mg.parameter, args)
        return f(x, v) + np.stack([v[0] * 2, v[1]]).mean(0) + np.sum(bce(mg.sigmoid(x @ v), mg.tensor([0, 1, 1, 0])))

    quick = loss()
    with current.using(Eager(records=True)):
        ordinary = loss()
    assert described(quick) == described(ordinary)


def test_a_thread_that_inherits_a_context_does_not_inherit_no_grad():
    """Free-threaded Python starts each thread in a copy of its parent's context."""
    w, results = mg.parameter(1.0), []
    with mg.no_grad():
        thread = threading.Thread(target=contextvars.copy_context().run, args=[lambda: results.append(w * w)])
        thread.start()
        thread.join()
    assert results[0].requires_grad
