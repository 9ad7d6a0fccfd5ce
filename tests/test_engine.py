"""What tensors, updates and backward passes mean."""

import copy
import gc
import math
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, central_differences
from scipy import sparse

import minigrad as mg


def test_a_shared_node_adds_its_paths():
    x = mg.parameter(3)
    u = x * x
    (u * u + u).backward()
    assert x.grad == 114


def test_backward_twice_adds_up_without_compounding():
    x = mg.parameter(2)
    u = 3 * x
    f = u**2
    f.backward()
    f.backward()
    assert (x.grad, u.grad) == (72, 24)
    other = 5 * u
    other.backward()
    assert (x.grad, u.grad) == (87, 29)


def test_the_first_backward_after_an_update_starts_afresh():
    w = mg.parameter(3)
    (w * w).backward()
    w -= 0.5 * w.grad / 3
    assert w.grad == 6 and w.is_parameter
    (w * w).backward()
    assert w.grad == 4


def test_a_million_ops_do_not_recurse():
    x = y = mg.parameter(1.0)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    assert x.grad == 1
    assert "1000001" in repr(y)
    assert pickle.loads(pickle.dumps(y)).item() == copy.deepcopy(y).item() == 1_000_001
    del y


def test_a_repeated_index_adds_up():
    x = mg.parameter([1, 2, 3])
    (x[[2, 0, 2, 2]] @ [1, 2, 3, 4]).backward()
    assert x.grad.tolist() == [2, 0, 8]


@pytest.mark.parametrize("f", [lambda x: x.max(axis=1).sum(), lambda x: (2.0 * x / 3).sum()])
def test_float32_stays_float32(f):
    value, gradient = mg.value_and_grad(f)(np.eye(2, dtype=np.float32))
    assert value.dtype == gradient.dtype == np.float32


def test_a_small_buffer_may_be_reused():
    w, buffer, rows = mg.parameter([0, 0]), np.array([1.0, 2]), np.array([0, 1])
    loss = np.sum(buffer * w[rows])
    buffer[:], rows[:] = 9, 0
    loss.backward()
    assert w.grad.tolist() == [1, 2]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "spoil", [lambda X: X.__setitem__((777, 3), 0.5), np.random.default_rng(0).shuffle, lambda X: np.negative(X, X)]
)
def test_a_changed_large_buffer_raises(spoil, order):
    X = np.array(np.random.default_rng(0).normal(size=(20_000, 5)), order=order)
    w = mg.parameter(np.ones(5))
    loss = (X @ w).sum()
    spoil(X)
    with pytest.raises(RuntimeError, match="changed after matmul"):
        loss.backward()
    assert w.grad is None


def test_a_write_through_pandas_is_never_missed():
    frame, w = pd.DataFrame(np.ones((20_000, 5))), mg.parameter(np.ones(5))
    loss = mg.matmul(frame, w).sum()
    frame.iloc[3, 2] = 7.0
    try:
        loss.backward()
    except RuntimeError as error:
        assert "changed" in str(error)
    else:
        assert w.grad.tolist() == [20_000] * 5


def test_an_earlier_graph_keeps_the_old_value():
    w = mg.parameter(3)
    loss = w * w
    w -= 10
    first = mg.gradients(loss, w, create_graph=True)
    assert (first.item(), mg.gradients(first, w)) == (6, 2)
    loss.backward()
    assert (w.item(), w.grad) == (-7, 6)


def test_gradients_share_no_memory():
    a, b, seed = mg.parameter([1, 2]), mg.parameter([3, 4]), np.ones(2)
    (a + b).backward(seed)
    a.grad *= 2
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([2, 2], [1, 1], [1, 1])


@pytest.mark.parametrize(
    "cut",
    [
        np.asarray,
        lambda x: math.exp(x[0]),
        lambda x: np.eye(2).dot(x),
        lambda x: np.array([x[0], x[1]]),
        np.fft.fft,
        lambda x: float(x[0]),
        np.linalg.eig,
        lambda x: np.exp(x, out=np.zeros(2)),
        lambda x: np.sum(x, out=np.zeros(())),
        lambda x: np.zeros(2).__iadd__(x),
        np.unique,
        lambda x: np.exp(x, where=[True, False]),
    ],
)
def test_nothing_cuts_a_gradient_silently(cut):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        cut(mg.parameter([1, 2]))


def test_constants_go_to_numpy_when_there_is_no_rule():
    assert np.unique(mg.tensor([2, 1, 2])).tolist() == [1, 2]
    assert np.argmax(mg.parameter([1, 3, 2])) == 1
    assert np.zeros_like(mg.parameter([1, 3])).tolist() == [0, 0]


def test_a_differentiated_loss_converts_but_then_stays_out_of_new_losses():
    w = mg.parameter(3)
    loss = w * w
    assert f"{loss:.1f}" == "9.0"
    loss.backward()
    assert float(loss / 3) == 3 and np.mean([loss, loss]) == 9
    with pytest.raises(RuntimeError, match="converted"):
        (loss * float(loss)).backward()


def test_item_assignment():
    x = mg.parameter([1, 2])
    B = mg.tensor(np.zeros(4))
    B[1:3] = x * x
    (B @ [1, 2, 3, 4]).backward()
    assert x.grad.tolist() == [4, 12]
    B = mg.tensor(np.zeros((2, 2)))
    B[0] += 1
    assert B.tolist() == [[1, 1], [0, 0]]
    B[0][1] = 5
    assert B.tolist() == [[1, 5], [0, 0]]
    with pytest.raises(TypeError, match="floats"):
        mg.tensor([0, 0])[0] = x[0]


def test_updating_a_parameter():
    w = mg.parameter(np.ones(2, np.float32))
    with pytest.raises(RuntimeError, match="no_grad"):
        w -= 0.1 * w
    with mg.no_grad():
        w -= 0.5 * w
    w[0] = 3
    w += np.ones(2)
    assert (w.tolist(), w.dtype, w.is_parameter) == ([4, 1.5], np.float32, True)
    with pytest.raises(ValueError, match="shape"):
        w.assign(np.ones((2, 2)))
    with pytest.raises(ValueError, match="read-only"):
        w.data[0] = 1


def test_in_place_on_other_tensors_is_recorded():
    x, total = mg.parameter(2), mg.tensor(0)
    for k in (1, 2):
        total += x**k
    total.backward()
    assert x.grad == 5


def test_nested_derivatives_do_not_confuse_their_inputs_or_their_threads():
    def nested():
        return mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0)

    inside, done, results = threading.Event(), threading.Event(), []

    def idle():
        with mg.no_grad():
            inside.set()
            done.wait()

    threads = [threading.Thread(target=idle)]
    threads += [threading.Thread(target=lambda: results.extend(nested() for _ in range(200))) for _ in range(2)]
    threads[0].start()
    inside.wait()
    for thread in threads[1:]:
        thread.start()
    for thread in threads[1:]:
        thread.join()
    done.set()
    assert results == [1] * 400


def test_no_grad_as_a_decorator():
    double = mg.no_grad()(lambda x: 2 * x)
    x = mg.parameter(1)
    assert not double(x).requires_grad and not double(x).requires_grad and (2 * x).requires_grad


def test_kept_losses_do_not_keep_their_graphs():
    X, w = mg.tensor(np.ones((2000, 2))), mg.parameter(np.zeros(2))
    history, total = [], 0
    gc.disable()
    tracemalloc.start()
    for _ in range(2000):
        loss = np.mean(np.tanh(X @ w - 1) ** 2)
        loss.backward()
        w -= 0.01 * w.grad
        history.append(loss)
        total += loss
        with mg.no_grad():
            history.append(np.mean((mg.sigmoid(X @ w) - 0.5) ** 2))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()
    assert used < 2000 * 2000  # One array of one graph is 16,000 bytes.
    assert float(total) == pytest.approx(sum(map(float, history[::2])))
    assert "tanh" in str(mg.draw(loss))
    with pytest.raises(RuntimeError, match="graph is gone"):
        history[0].backward()


def test_state_carried_over_an_update_must_be_detached():
    w, h = mg.parameter(0.5), mg.tensor(1.0)
    with pytest.raises(RuntimeError, match="detach"):
        for _ in range(2):
            h = np.tanh(w * h)
            (h * h).backward()
            w -= 0.1 * w.grad


def test_an_intermediate_is_never_silently_without_a_gradient():
    z = 2 * mg.parameter(1.0)
    with pytest.raises(RuntimeError, match="backward"):
        _ = z.grad
    (z * z).backward()
    with pytest.raises(RuntimeError, match="keep the loss"):
        _ = z.grad


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("3", "'3'"),
        (None, "None"),
        ([1, None], "None"),
        ([[1], [1, 2]], "ragged"),
        (1j, "complex"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "'x'"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.parameter(data)
    with pytest.raises((TypeError, ValueError), match=message):
        mg.parameter(1.0) * data


def test_backward_needs_one_number_that_depends_on_a_parameter():
    with pytest.raises(ValueError, match=r"\.sum\(\)"):
        mg.parameter([1, 2]).backward()
    with pytest.raises(RuntimeError, match="mg.parameter"):
        mg.tensor(1.0).backward()


def test_data_as_people_hold_it(tmp_path):
    clean = np.array([[1.0, 0, 1], [0, 1, 1]])
    np.save(tmp_path / "X.npy", clean)
    forms = [clean.tolist(), clean.astype(int), clean.astype(bool), clean.astype(np.uint8), np.asfortranarray(clean)]
    forms += [pd.DataFrame(clean), pd.DataFrame(clean).convert_dtypes(), np.load(tmp_path / "X.npy", mmap_mode="r")]
    forms += [np.broadcast_to(clean, clean.shape), clean.astype(object), clean.astype(">f8")]
    start = np.array([1.0, 2, 3])
    for X in forms:
        w = mg.parameter(start)
        loss = (
            np.sum(X * w + w * X + (X - w) + w**X)
            + np.sum(mg.matmul(X, w))
            + (pd.Series(start) * w).sum() * np.int64(2)
        )
        loss.backward()
        assert_close(w.grad, 4 * clean.sum(0) - 2 + 2 * start)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (abs, [0], [0]),
        (mg.relu, [0], [0]),
        (lambda x: np.clip(x, 0, 1), [0, 1], [0, 0]),
        (np.max, [1, 1, 0], [0.5, 0.5, 0]),
        (lambda x: np.minimum(x, 1), [1], [0.5]),
    ],
)
def test_kinks(f, x, expected, run):
    assert run(mg.grad(lambda x: f(x).sum()))(np.array(x, float)).tolist() == expected


def test_a_primitive_has_derivatives_of_any_order():
    scaled_cube = mg.primitive(lambda x, k=1: k * x**3, lambda g, out, x, k=1: g * 3 * k * x**2)
    assert mg.grad(mg.grad(lambda x: scaled_cube(x, k=2)))(2.0) == 24
    assert scaled_cube(2.0) == 8


def test_a_primitive_with_a_missing_or_misshapen_rule_raises():
    with pytest.raises(TypeError, match="no rule for argument 1"):
        mg.primitive(np.add, lambda g, out, x, y: g)(1.0, mg.parameter(1)).backward()
    with pytest.raises(ValueError, match="returned shape"):
        mg.primitive(np.sum, lambda g, out, x: g)(mg.parameter([1, 2])).backward()


def test_copies_of_a_parameter_are_independent():
    w = mg.parameter([1, 2], name="w")
    (w * w).sum().backward()
    for twin in (copy.deepcopy(w), pickle.loads(pickle.dumps(w))):
        twin.sum().backward()
        assert (twin.name, twin.grad.tolist(), w.grad.tolist()) == ("w", [3, 5], [2, 4])


def running_totals(x):
    total, totals = 0.0, []
    for entry in x.ravel():
        total += entry
        totals.append(total)
    return np.sum(np.stack(totals) ** 2)


def through_views(x):
    x = x * 1
    for row in x:
        row *= row.sum()
    column = x.T[1][::2]
    column += x[0, 0]
    x[1] -= x[0] ** 2
    x[1, 1] *= 3
    return np.sum(x**2)


@pytest.mark.parametrize("f", [running_totals, through_views])
def test_augmented_assignment_means_what_it_does_in_numpy(f, run):
    x = np.arange(6.0).reshape(3, 2) / 3
    value, gradient = run(mg.value_and_grad(f))(x)
    assert_close(value, f(x))
    assert_close(gradient, central_differences(f, x), 1e-8)


def test_a_slice_of_a_parameter_updates_it():
    w = mg.parameter([1, 2, 3])
    head = w[:2]
    head -= 1
    w[1:] *= 2
    assert (w.tolist(), head.tolist(), w.is_parameter) == ([0, 2, 6], [0, 2], True)


def test_powers_of_small_integers():
    assert_close(mg.grad(lambda w: np.sum(np.uint8([200]) ** w + w ** np.uint8([0])))(1.0), 200 * np.log(200))


def test_a_changed_sparse_matrix_raises():
    X = sparse.csr_array(np.eye(3))
    loss = mg.matmul(X, mg.parameter(np.ones(3))).sum()
    X.data *= 2
    with pytest.raises(RuntimeError, match="was changed"):
        loss.backward()


def test_large_results_are_not_recycled_while_in_use():
    data = np.random.default_rng(0).normal(size=(100_000, 4))
    x = mg.parameter(data)
    row, gradient = (x * 2).data[-1], mg.gradients(np.sum(x * x), x)
    for _ in range(3):
        np.sum(np.log(mg.softmax(x + 1))).backward()
    assert_close(row, 2 * data[-1])
    assert_close(gradient, 2 * data)
    assert_close(x.grad, 3 * (1 - 4 * np.exp(data) / np.exp(data).sum(1, keepdims=True)))
