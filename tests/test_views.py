"""Views and writes are NumPy's. The same program runs on tensors and on arrays, whose complex step gives gradients."""

import copy
import operator
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import assert_close
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from samples import SAMPLES

import minigrad as mg
from minigrad.eager import versions

STEP = 1e-40
MOVES = [
    "x", "x.T", "x.mT", "x.ravel()", "x.ravel('F')", "x.flatten()", "x.reshape(-1)", "x.reshape(-1, 2)",
    "x.reshape(3, -1)", "x.reshape(-1, 1, order='F')", "x.reshape(())", "x.squeeze()", "np.expand_dims(x, -1)",
    "np.moveaxis(x, 0, -1)", "np.flip(x)", "np.rot90(x)", "np.diagonal(x)", "np.einsum('ii->i', square(x))",
    "np.einsum('ij->ji', x)", "np.broadcast_to(x, (2, *x.shape))", "np.atleast_2d(x)", "np.array_split(x, 2)[0]",
    "x.copy()", "x.copy('F')", "np.copy(x)", "+x", "x * 1", "x.T + 0", "x.sum(0)", "x.sum()", "np.roll(x, 1, 0)",
    "np.tile(x, 1)", "np.cumsum(x, 0)", "np.concatenate([x, x])[1:]", "x.astype(x.dtype)", "list(x)[-1]",
]  # fmt: skip
IN_PLACE = [operator.iadd, operator.isub, operator.imul]
WRITERS = [
    "np.copyto(x, y)", "np.add(x, y, out=x)", "np.multiply(y, 2, out=x, where=mask)", "np.putmask(x, mask, y)",
    "np.put(x, [0, -1, 0], y)", "np.fill_diagonal(x, y)", "np.add.at(x, [0, 0], y)", "x.fill(y.sum())",
    "x.flat.__setitem__(slice(None, None, 2), y)",
]  # fmt: skip


def square(x):
    """`einsum` takes a diagonal of some empty matrices that are not square, by an oversight of NumPy's."""
    if len(set(x.shape)) > 1:
        raise ValueError
    return x


class Pair:
    """One variable of the program: a complex array, and the tensor that must behave like it."""

    def __init__(self, array, tensor):
        self.array, self.tensor = array, tensor


def keys_for(shape):
    options = [shapes.basic_indices(shape, allow_newaxis=True)]
    if shape and min(shape):
        options.append(shapes.arrays(bool, shape[:1]) | shapes.arrays(bool, shape))
        options.append(st.lists(st.integers(-shape[0], shape[0] - 1), max_size=3))
        options.append(shapes.integer_array_indices(shape, result_shape=shapes.array_shapes(max_dims=2, max_side=2)))
    return st.one_of(options)


class Programs(RuleBasedStateMachine):
    @initialize(shape=st.sampled_from([(6,), (2, 3), (3, 3), (2, 3, 2), (1, 1), (4, 1)]), seed=st.integers(0, 99))
    def begin(self, shape, seed):
        self.rng = np.random.default_rng(seed)
        start, self.direction = self.rng.uniform(0.5, 1, shape), self.rng.normal(size=shape)
        self.input = mg.parameter(start)
        self.pairs = [
            Pair(start + 1j * STEP * self.direction, self.input * 1),
            Pair(np.asfortranarray(start, complex), mg.tensor(np.asfortranarray(start))),
            Pair(np.array(0.5 + 0j), mg.tensor(0.5)),
        ]
        self.earlier = Pair(0j, self.input.sum() * 0)  # Losses from before later writes, which must not change.

    def pick(self, data):
        return self.pairs[data.draw(st.integers(0, len(self.pairs) - 1))]

    def both(self, action, *pairs):
        """Run on the arrays, and then on the tensors, which may raise only if the arrays did."""
        try:
            array = action(*[pair.array for pair in pairs])
        except ValueError, IndexError, TypeError, AttributeError:
            return None
        return Pair(array, action(*[pair.tensor for pair in pairs]))

    def keep(self, pair):
        if pair is not None and pair.array.size <= 48:
            self.pairs.append(pair)

    def value(self, data, shape):
        """Something to write: a number, another variable, or a piece of one that fits."""
        kind, other = data.draw(st.sampled_from(["number", "variable", "fitted"])), self.pick(data)
        if kind == "number":
            return Pair(0.75, 0.75)
        if kind == "variable" or not other.array.size:
            return other
        picks = self.rng.integers(other.array.size, size=shape)
        return self.both(lambda x: x.reshape(-1)[picks] / 2, other)

    @rule(data=st.data(), move=st.sampled_from(MOVES))
    def move(self, data, move):
        self.keep(self.both(eval(f"lambda x: {move}"), self.pick(data)))

    @rule(data=st.data())
    def index(self, data):
        pair = self.pick(data)
        key = data.draw(keys_for(pair.array.shape))
        self.keep(self.both(lambda x: x[key], pair))

    @rule(data=st.data(), operation=st.sampled_from([None, *IN_PLACE]))
    def write_entries(self, data, operation):
        pair = self.pick(data)
        key = data.draw(keys_for(pair.array.shape))
        value = self.value(data, pair.array[key].shape)

        def write(x, y):
            # NumPy leaves an assignment between overlapping arrays undefined.
            y = y.copy() if isinstance(y, np.ndarray) else y
            if isinstance(x, np.ndarray):  # NumPy lets a complex entry take an array of one number, but not a real one.
                np.zeros(x.shape)[key] = np.zeros(np.shape(y))
            x[key] = y if operation is None else operation(x[key], y)

        self.both(write, pair, value)

    @rule(data=st.data(), operation=st.sampled_from(IN_PLACE))
    def in_place(self, data, operation):
        pair = self.pick(data)
        self.keep(self.both(operation, pair, self.value(data, pair.array.shape)))

    @rule(data=st.data(), text=st.sampled_from(WRITERS))
    def write_by_function(self, data, text):
        pair = self.pick(data)
        if isinstance(pair.array, np.ndarray) and pair.array.flags.writeable:
            write = eval(f"lambda x, y: {text}", {"np": np, "mask": self.rng.random(pair.array.shape) < 0.5})
            value = self.both(lambda y: y * 1, self.value(data, pair.array.shape))
            if self.both(write, Pair(pair.array.copy(), mg.tensor(pair.tensor)), value):
                self.both(write, pair, value)

    @rule(data=st.data())
    def use(self, data):
        self.earlier = self.both(lambda total, x: total + np.sum(x * x), self.earlier, self.pick(data))

    @rule(data=st.data())
    def look(self, data):
        self.compare([self.pick(data)])

    def teardown(self):
        """Everything is compared at the end alone, since reading a tensor brings it up to date."""
        if hasattr(self, "pairs") and sys.exc_info()[0] is None:
            self.compare(self.pairs)

    def compare(self, pairs):
        loss = self.earlier
        for pair in pairs:
            weights = self.rng.normal(size=pair.array.shape)
            loss = self.both(lambda total, x, weights=weights: total + np.sum(weights * x), loss, pair)
            np.testing.assert_allclose(pair.tensor.numpy(), pair.array.real, rtol=1e-9, atol=1e-12, strict=True)
        slope = np.sum(mg.gradients(loss.tensor, self.input) * self.direction)
        assert loss.tensor.item() == pytest.approx(loss.array.real, rel=1e-9, abs=1e-9)
        assert slope == pytest.approx(loss.array.imag / STEP, rel=1e-8, abs=1e-8)

    @invariant()
    def shapes_agree(self):
        assert all(pair.array.shape == pair.tensor.shape for pair in self.pairs)


@pytest.mark.parametrize("largest_copied", [1, 1000], ids=["written in place", "copied"])
@pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning", "ignore::numpy.exceptions.ComplexWarning")
def test_generated_programs_equal_numpys(largest_copied, monkeypatch):
    monkeypatch.setattr(versions, "LARGEST_COPIED", largest_copied)
    options = settings(max_examples=600, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Programs, settings=options)


def test_a_rolled_array_keeps_its_order_and_a_value_may_have_spare_axes():
    rolled = np.roll(mg.tensor(np.ones((3, 2))).T, 1, 0)
    rolled.ravel()[:] = 7
    assert rolled.max() == 1
    number = mg.tensor(1.0)
    number[None][[0]] = mg.tensor([[[5.0]]])
    assert number == 5
    rolled[0][..., 0][...] = mg.tensor([3.0])
    assert rolled[0, 0] == 3


# These choose the order in memory of their results for themselves.
OWN_ORDER = {
    "C": ["einsum", "cho_solve"],
    "F": ["einsum", "cho_solve", "factorial", "sort", "median", "average", "pad", "_like", "dot", "polyval"],
}


def spoil(x):
    x[...] = 7


@pytest.mark.parametrize(
    "sample",
    [s for s in SAMPLES if s.reference is None],
    ids=lambda s: s.text,
)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
def test_each_function_shares_memory_where_numpys_does(sample, order):
    """A write to the inputs, and a write through the flattened result, show in the same places."""
    outcomes = []
    for make in (lambda x: x, lambda x: mg.parameter(x) * 1):
        inputs = [make(np.array(x, order=order)) for x in sample.arrays()]
        out = sample.function()(*inputs)
        before = np.array(out.tolist())
        for x in inputs:
            if x.ndim:
                spoil(x)
        follows = not np.array_equal(out.tolist(), before)
        try:
            spoil(out.ravel())
        except ValueError:
            outcomes.append((follows, "read-only"))
        else:
            outcomes.append((follows, bool(np.all(out == 7))))
    compared = 1 if any(name in sample.text for name in OWN_ORDER[order]) else 2
    assert outcomes[0][:compared] == outcomes[1][:compared]


def test_a_slice_follows_a_write_to_its_base(run):
    def f(p):
        u = p * 1
        mid = u[1:]
        u[1] = 0
        return np.sum(mid**2)

    value, gradient = run(mg.value_and_grad(f))(np.array([1.0, 2, 3]))
    assert (value, gradient.tolist()) == (9, [0, 0, 6])


def test_slices_follow_a_state_that_is_stepped_in_place(run):
    def f(start):
        s = start * 1
        pos, vel = s[:1], s[1:]
        for _ in range(10):
            s += 0.1 * np.concatenate([vel, -pos])
        return s

    step = np.linalg.matrix_power([[1, 0.1], [-0.1, 1]], 10)
    assert_close(f(mg.tensor([1.0, 0])).numpy(), [0.570790, -0.882508], 1e-6)
    assert_close(run(mg.jacobian(f))(np.array([1.0, 0])), step)


def test_a_flattened_copy_spares_its_source(run):
    def f(w):
        v = w.flatten()
        v -= 1
        return v

    for w in (np.ones((2, 2)), mg.tensor(np.ones((2, 2)))):
        assert run(f)(w).tolist() == [0] * 4 and w.tolist() == [[1, 1], [1, 1]]


def test_writes_through_views_reach_an_argument(run):
    def f(B):
        B[0][1] = 5
        B[1, :2].sort()
        B.T[2] *= 2

    for B in (np.array([[1.0, 2, 3], [9, 8, 7]]), mg.tensor([[1.0, 2, 3], [9, 8, 7]])):
        run(f)(B)
        assert B.tolist() == [[1, 5, 6], [8, 9, 14]]


def test_writes_raise_where_numpys_do():
    t = mg.tensor([3.0, 1, 2])
    with pytest.raises(ValueError, match=r"shape \(2, 3\) does not fit"):
        t += np.ones((2, 1))
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(t, (2, 3))[0] = 1
    with pytest.raises(TypeError, match="single number"):
        t.sum()[...] = 1
    whole = mg.tensor([1, 2])
    with pytest.raises(TypeError, match="floats"):
        whole += 0.5
    whole[0] = 7.9
    assert (t.tolist(), whole.tolist()) == ([3, 1, 2], [7, 2])


def test_views_of_a_parameter_follow_its_updates(run):
    theta = mg.parameter([1.0, 2, 3, 4])
    W, optimizer = theta.reshape(2, 2).T, mg.optim.SGD([theta], 0.25)

    @run
    def step():
        np.sum(theta**2).backward()
        optimizer.step()

    step()
    np.sum(W[0] ** 2).backward()
    assert (W.tolist(), theta.grad.tolist()) == ([[0.5, 1.5], [1, 2]], [1, 0, 3, 0])


def test_a_view_keeps_its_gradient_when_its_base_is_written_to():
    theta = mg.parameter(np.ones(4))
    a, b = theta[:2], theta[2:]
    for _ in range(3):
        loss = (a * b).sum()
        loss.backward()
        a -= 0.1 * a.grad
        assert mg.gradients(loss, b).tolist() == b.tolist()
        b -= 0.1 * b.grad
    assert_close(theta.data, [0.729] * 4)


class Tied(mg.nn.Module):
    def __init__(self):
        self.W = mg.parameter([[1.0, 2], [3, 4]])
        self.back = self.W.T[::-1]

    def forward(self, x):
        return np.sum(x @ self.W @ self.back)


def through_a_file(model, path):
    mg.save(path, model)
    mg.load(path, twin := Tied())
    twin.load_state_dict(model.state_dict())
    return twin


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "clone", [lambda m, _: copy.deepcopy(m), lambda m, _: pickle.loads(pickle.dumps(m)), through_a_file]
)
def test_tied_weights_stay_tied(clone, frozen, tmp_path, run):
    model = Tied()
    model.W.requires_grad = not frozen
    twin = clone(model, tmp_path / "model.npz")
    twin.W.requires_grad = True
    optimizer = mg.optim.SGD(twin.parameters(), 0.125)

    @run
    def step():
        twin(np.ones(2)).backward()
        optimizer.step()

    W = model.W.numpy()
    for _ in range(2):
        step()
        W -= 0.125 * (W.sum(0)[::-1] * 2)
    assert (twin.W.tolist(), twin.back.tolist(), model.W.grad) == (W.tolist(), W.T[::-1].tolist(), None)


def test_no_grad_cuts_only_the_entries_that_it_writes():
    x = mg.parameter([1.0, 2, 3])
    u = x * x
    with mg.no_grad():
        head = u[:2]
        u[0] = x[2]
    u.sum().backward()
    assert (x.grad.tolist(), head.tolist(), head.requires_grad) == ([0, 4, 6], [3, 4], False)


def test_a_compiled_function_follows_views_that_it_is_given():
    data = mg.tensor(np.arange(6.0))
    total, tail = mg.jit(np.sum, "numpy"), data[3:]
    assert [total(data[i : i + 3]).item() for i in range(3)] == [3, 6, 9] and len(total._cases[True]) == 1
    data[4] = 0
    assert total(tail).item() == 8

    @mg.jit
    def double_and_sum(part):
        data[...] = 2 * data
        return part.sum()

    with pytest.warns(RuntimeWarning, match="another name"):
        assert [double_and_sum(x).item() for x in (mg.tensor(np.ones(3)), tail, tail)] == [3, 32, 64]


def test_a_compiled_function_knows_which_large_reshapes_are_views(run):
    def f(x):
        rows, columns = x * 2, x.T * 2
        rows.reshape(-1)[0] = columns.reshape(-1)[0] = 0
        return rows[0, 0], columns[0, 0]

    assert list(run(f)(np.ones((200, 300)))) == [0, 2]


def entries(w, n):
    x = mg.tensor(np.ones(n))
    for i in range(1, n):
        x[i] = w * x[i - 1]
    return x[-1]


def rows(w, n):
    x, kept = mg.tensor(np.ones((n, 2))), []
    for i in range(1, n):
        x[i] *= w * x[i - 1]
        kept.append(x[i])
    return kept[-1][0]


def columns(w, n):
    x = mg.tensor(np.ones((n, 2)))
    first = x[:, 0]
    for i in range(1, n):
        first[i] = w * x.T[1][i - 1]
        x[i][1] = first[i]
    return x[-1, 1]


@pytest.mark.parametrize(("f", "n"), [(entries, 10_000), (rows, 4000), (columns, 4000)])
def test_a_loop_of_writes_takes_linear_memory(f, n):
    w = mg.parameter(1.0001)
    tracemalloc.start()
    f(w, n).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert w.grad == pytest.approx((n - 1) * 1.0001 ** (n - 2)) and peak < 8000 * n


@pytest.mark.parametrize("f", [entries, rows, columns])
def test_earlier_versions_serve_second_derivatives_and_formulas(f):
    assert mg.grad(mg.grad(lambda w: f(w, 300)))(1.0) == pytest.approx(299 * 298)
    w = mg.parameter(1.0)
    found = mg.formula(f(w, 260), w)
    assert eval(found.code, found.namespace) == pytest.approx(259)


@pytest.mark.parametrize("f", [entries, rows])
def test_forward_mode_through_a_loop_of_writes_takes_linear_memory(f):
    tracemalloc.start()
    slope = mg.jvp(lambda w: f(w, 3000), 1.0, 1.0)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert slope == pytest.approx(2999) and peak < 20_000 * 3000


def test_a_hessian_through_a_loop_of_writes():
    def f(w):
        x = mg.tensor(np.ones((30, 10)))
        for i in range(1, 30):
            x[i] = x[i - 1] * w
            x[[i, i], [0, 0]] += 0
        return x[-1].sum()

    assert_close(mg.hessian(f)(np.ones(10)), 29 * 28 * np.eye(10))


@pytest.mark.parametrize("write", ["np.add.at(u, [0, 0], 1.0)", "np.add(u, 1.0, out=u, where=u < 2)", "u.flat[0] = 1"])
def test_each_way_to_write_under_no_grad_spares_the_other_entries(write):
    x = mg.parameter([1.0, 2, 3])
    u = x * x
    with mg.no_grad():
        exec(write, {"np": np, "u": u})
    assert mg.gradients(u.sum(), x).tolist() == [0, 4, 6]


def test_a_buffer_can_be_used_again():
    p, buffer = mg.parameter([1.0, 2]), mg.tensor(np.zeros(2))
    for _ in range(3):
        buffer[:] = p**2
        loss = buffer.sum()
        loss.backward()
        p -= 0.25 * p.grad
    assert p.tolist() == [0.125, 0.25]

    def f(x):
        for i in range(2):
            buffer[i] = x[i] ** 2
        return buffer

    buffer[:] = 0
    for x in ([1.0, 2], [3.0, 4]):
        jacobian = mg.jacobian(f)(x)
        assert type(jacobian) is np.ndarray and np.array_equal(jacobian, 2 * np.diag(x)) and not buffer.requires_grad


def test_what_a_write_would_cut_is_refused():
    u = mg.parameter([1.0, np.nan]) * 1
    loss = u[0] ** 2
    np.nan_to_num(u, copy=False)
    assert u.tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="written to, after the loss"):
        mg.gradients(loss, u)
    with pytest.raises(RuntimeError, match="tensor itself"):
        u.data *= 2


def test_gradcheck_takes_a_function_that_writes_to_its_arguments():
    def f(a, scale, b):
        a -= a.mean()
        b[0] += 5
        before = scale
        scale *= 0.5
        return np.sum(a**2 * b) * scale * before

    b = np.ones(3)
    report = mg.gradcheck(f, np.array([1.0, 2, 6]), 2.0, b, argnums=(0, 1))
    assert report and report.checks[1].numeric == pytest.approx(2 * 34) and b.tolist() == [1, 1, 1]


def test_a_written_tensor_has_its_own_gradient():
    w = mg.parameter(np.ones(300))
    x = w * 1
    x[0] = 5.0
    x[1] = w[2] * 3
    row = x[:3]
    loss = x[0] + 2 * x[1] + row[2]
    loss.backward()
    assert (x.grad[:4].tolist(), w.grad[:4].tolist()) == ([1, 2, 1, 0], [0, 0, 7, 0])
    with pytest.raises(RuntimeError, match="view"):
        _ = row.grad


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("shape", [(7,), (7, 2), (40, 30)])
def test_a_shuffle_keeps_every_row(make, shape):
    expected = np.arange(np.prod(shape), dtype=float).reshape(shape)
    t = mg.tensor(expected)
    make(0).shuffle(expected)
    make(0).shuffle(t)
    np.testing.assert_array_equal(t.numpy(), expected)
