"""On tensors a NumPy function gives what NumPy does, or raises. The cases come from its signature."""

import inspect
import re
import warnings
from contextlib import suppress

import numpy as np
import pytest
from samples import SAMPLES

import minigrad as mg
from minigrad.core.op import NUMPY

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
SQUARE = RNG.uniform(0.2, 0.9, (3, 3)) + np.diag([2, 3, 4])
CUBE, VECTOR = RNG.uniform(-0.9, 0.9, (2, 3, 3)), np.array([0.2, 0.45, 0.8])
HOLED = np.where(np.eye(3, k=1), np.nan, SQUARE)
ARRAYS = [SQUARE, CUBE, VECTOR, HOLED]
MASK = np.array([True, False, True])

# What to try for a parameter that has no default, by its name. Any other is an array.
REQUIRED = {
    "arrays tup choicelist choices": [[SQUARE, SQUARE.T], [VECTOR, 2 * VECTOR]],
    "condlist": [[MASK, ~MASK]],
    "condition": [MASK],
    "shape": [(9,), (3, 3), (2, 3, 3)],
    "axis axis1 source n kth shift repeats reps obj pad_width window_shape": [1],
    "axis2 destination": [0],
    "indices_or_sections": [3],
    "indices": [np.array([[2, 0, 1]])],
    "q": [0.3],
    "dtype": [np.float32],
    "func1d": [np.cumsum],
}
ANYTHING = [None, True, False, 0, 1, 2, -1, 0.5, (0, 1), (1, 0), VECTOR, np.array([1, 2, 1]), MASK]
OPTIONAL = {
    "dtype": [None, np.float32, np.float64, np.int64, np.uint8, bool],
    "order": ["C", "F", "A", "K"],
    "casting": ["no", "safe", "unsafe"],
    "mode": ["raise", "wrap", "clip", "full", "same", "valid", "edge", "reflect", "mean", "linear_ramp"],
    "method": ["lower", "nearest", "midpoint", "hazen", "inverted_cdf", "closest_observation"],
    "kind": ["stable", "heapsort", "introselect"],
    "side": ["right"],
    "indexing": ["ij"],
    "UPLO": ["U", "u"],
    "ord": [0, 1, 2, -1, 3, np.inf, "fro", "nuc"],
    "device": ["cpu"],
    "out": [None],
    "rcond": [None, -1, 0, 0.5, 2],
    "fweights": [np.array([1, 2, 1])],
    "aweights": [VECTOR],
}
OF_UFUNCS = {"dtype": OPTIONAL["dtype"], "where": [True], "casting": ["unsafe"], "order": ["F"], "axis": [0, -1]}
UNDEFINED = (np.empty_like, np.partition)  # NumPy leaves their entries, or the order of those, open.


def by_name(table, name, otherwise):
    return next((values for names, values in table.items() if name in names.split()), otherwise)


def calls(function):
    """Pairs of arguments and keywords. Each optional parameter is tried by name, and by position."""
    if isinstance(function, np.ufunc):
        for array in ARRAYS:
            args = [array, VECTOR][: function.nin]
            yield from ((args, {name: value}) for name, values in OF_UFUNCS.items() for value in values)
        return
    parameters = []
    with suppress(ValueError):
        parameters = list(inspect.signature(function).parameters.values())
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    optional = [p for p in parameters if p.default is not p.empty]
    for turn, first in enumerate(ARRAYS):
        choices = [by_name(REQUIRED, p.name, [first] if p is required[0] else [VECTOR, SQUARE]) for p in required]
        args = [values[turn % len(values)] for values in choices]
        args = [np.array([0, 1, 1]), *args[1:]] if function in (np.bincount, np.choose) else args
        yield args, {}
        for i, parameter in enumerate(optional):
            for value in OPTIONAL.get(parameter.name, ANYTHING):
                yield args, {parameter.name: value}
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    yield [*args, *[p.default for p in optional[:i]], value], {}


def converted(x, convert):
    if isinstance(x, list):
        return [converted(item, convert) for item in x]
    return convert(x) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x


def parts(result):
    if isinstance(result, list | tuple):
        return [part for item in result for part in parts(item)]
    return [result.numpy() if isinstance(result, mg.Tensor) else np.asarray(result)]


def outcome(function, args, keywords, convert):
    try:
        return parts(function(*converted(args, convert), **{k: converted(v, convert) for k, v in keywords.items()}))
    except TypeError, ValueError, IndexError, RuntimeError, AttributeError, ZeroDivisionError:
        return None


def agree(ours, theirs):
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and a.dtype == b.dtype and (b.dtype == object or np.allclose(a, b, 1e-6, 1e-9, True))
        for a, b in zip(ours, theirs)
    )


@pytest.mark.parametrize("function", [f for f in NUMPY if f not in UNDEFINED], ids=lambda f: f.__name__)
def test_a_keyword_means_what_it_does_in_numpy_or_raises(function):
    wrong = []
    for args, keywords in calls(function):
        theirs = outcome(function, args, keywords, np.array)
        ours = theirs and outcome(function, args, keywords, mg.parameter)
        if ours and not agree(ours, theirs):
            wrong.append((*[getattr(x, "shape", x) for x in args], keywords))
    assert not wrong, wrong[:4]


def test_the_cases_that_were_wrong():
    t = mg.parameter(0.5)
    assert np.interp(t, [0, 1, 2], np.uint8([200, 100, 0])).item() == 150
    assert np.less(mg.parameter([0.2, 0.7]), 0.5, dtype=bool).tolist() == [True, False]
    singular = np.array([[1.0, 0], [2, 0], [3, 0]])
    np.testing.assert_allclose(np.linalg.lstsq(mg.parameter(singular), [1, 2, 3], rcond=-1)[0].numpy(), [1, 0])
    holed = mg.parameter([1, np.nan]) * 1
    np.nan_to_num(holed, copy=False)
    assert holed.tolist() == [1, 0]
    assert np.sum(mg.parameter(SQUARE), 0, None, None, True).shape == (1, 3)


def test_edges_of_range_and_precision():
    years = np.linspace(2000, 2020, 200)
    X = np.column_stack([np.ones(200), years]).astype(np.float32)
    odd = np.resize([-0.0, -np.inf, 2], 2000)
    for function, x in [
        (lambda y: np.linalg.lstsq(X, y), years / 2),
        (np.std, np.array([])),
        (np.median, np.array([])),
        (lambda x: [x**-0.5, x**1.5, x**-3], odd),
        (np.nanmean, np.full(70_000, 0.1, np.float16)),
        (lambda x: np.percentile(x, 50), np.array([-np.inf, 1])),
        (lambda x: [np.quantile(x, [0.3]), np.quantile(x, 0.3)], np.float32([1, 2, 4])),
        (lambda x: np.copysign(np.float32([1, 2]), x), np.array([-1.0, 1])),
        (lambda x: np.insert(x, [], 1), VECTOR),
    ]:
        assert agree(parts(function(mg.parameter(x))), parts(function(x)))
    assert mg.select([MASK], [1.0], mg.parameter(VECTOR)).requires_grad
    assert mg.grad(lambda p: np.float16(100) ** p)(1.0) == pytest.approx(100 * np.log(100), rel=1e-14)
    assert not np.isfinite(mg.grad(lambda A: np.linalg.svd(A)[0][0, 1])([[1, 1], [2, 2], [3, 3]])).all()
    assert mg.grad(lambda x: np.sum(x**4))([1, 2, 1e100]) == pytest.approx([4, 32, 4e300])


def test_sums_are_as_accurate_as_numpys_in_any_layout():
    columns = np.full((1_000_000, 4), 0.1, np.float32, order="F")
    for x, axis in ((columns, 0), (columns.T, 1)):
        np.testing.assert_allclose(mg.parameter(x).mean(axis).numpy(), 0.1, rtol=1e-6)


def small_integers(sample, dtype, position):
    """The sample's inputs, with whole numbers that are near the ends of the type in one of them."""
    arrays = sample.arrays()
    rng = np.random.default_rng(position)
    low, high = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    arrays[position] = rng.integers(low, high + 1, arrays[position].shape).astype(dtype)
    if "interp" in sample.text and position == 1:
        arrays[position] = np.sort(arrays[position])
    return arrays


# On small integers SciPy computes these in float32, or finds a complex root.
NOT_COMPARABLE = ("factorial", "exprel", "solve_sylvester", "sl.cholesky", "sqrtm")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
@pytest.mark.parametrize(
    "sample",
    [s for s in SAMPLES if not re.search("|".join([r"mg\.|written|insert|S", *NOT_COMPARABLE]), s.text)],
    ids=lambda s: s.text,
)
def test_small_integer_types(sample, dtype):
    f = sample.function()
    for position in range(len(sample.inputs)):
        arrays = small_integers(sample, dtype, position)
        try:
            expected = np.asarray(f(*arrays))
        except TypeError, ValueError, IndexError, OverflowError:
            continue
        inputs = [mg.tensor(a) if i == position else mg.parameter(a) for i, a in enumerate(arrays)]
        out = mg.tensor(f(*inputs))
        size = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=0)
        tolerance = 1e-9 if expected.dtype == np.float64 and out.dtype == np.float64 else 4e-3
        np.testing.assert_allclose(out.numpy(), expected.astype(float), rtol=tolerance, atol=tolerance * size)
        if not out.requires_grad or not np.isfinite(expected).all():
            continue
        as_floats = [t if t.requires_grad else t.astype(float) for t in inputs]
        reference = f(*as_floats)
        if np.allclose(reference.numpy(), expected, 1e-9, 0):
            parameters = [t for t in inputs if t.requires_grad]
            with warnings.catch_warnings(action="ignore"):
                for ours, theirs in zip(*(mg.gradients(y.sum(), parameters) for y in (out, reference))):
                    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9 * np.abs(theirs).max(initial=0))


LISTED = [
    "np.dot(x, [a, b])", "np.outer(x, [a, b])", "np.maximum(x, [a, b])", "np.where(x > 0, (a, b), x)",
    "np.append(x, [a, b])", "np.concatenate([[a], x, [b, 1]])", "np.vstack([[a, b], x])", "np.polyval([a, b], x)",
    "np.interp(x, [0, 1], [a, b])", "np.convolve(x, [a, b])", "np.correlate([a, b], x)", "np.kron([a, b], x)",
    "np.linalg.solve([[a, b], [1, a]], x)", "np.einsum('i,i', [a, b], x)", "np.average(x, weights=[a, b])",
    "np.inner([a, b], x)", "np.vdot([a, b], x)", "np.clip(x, [a, b], 9)", "np.insert(x, 1, [a, b])",
    "np.select([x > 0.5], [x], [a, b])", "np.trapezoid(x, [a, b])", "np.diff(x, prepend=[a])", "x @ [a, b]",
    "np.column_stack([x, [a, b]])", "np.meshgrid(x, [a, b])[1]", "np.linalg.multi_dot([[a, b], np.eye(2), x])",
    "np.cov(x, [a, b])", "np.vecdot(x, [a, b])", "np.add.outer(x, [a, b])", "np.tensordot(x, [a, b], 1)",
    "np.linalg.lstsq([[a, b], [1, a]], x)[0]", "x.dot([a, b])", "x.clip([a, b])", "np.atleast_2d(x, [a, b])[1]",
]  # fmt: skip


@pytest.mark.parametrize("text", LISTED)
def test_a_list_of_tensors_goes_where_an_array_does(text):
    def f(p):
        return np.sum(np.sin(eval(text, {"np": np, "x": p[:2], "a": p[2], "b": p[3]})))

    p = np.array([0.3, 0.8, 0.6, 0.25])
    value, slope = mg.value_and_grad(f)(p)
    differences = [(f(p + step) - f(p - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    assert value == pytest.approx(f(p)) and slope == pytest.approx(differences, rel=1e-5, abs=1e-8)


def test_eigenvectors_of_values_that_only_rounding_tells_apart():
    def root(A):
        values, vectors = np.linalg.eigh(A)
        return ((vectors * np.sqrt(values)) @ vectors.T)[0, 1]

    v = np.array([1.0, 2, 3])
    with pytest.warns(mg.NonFiniteWarning):
        assert not np.isfinite(mg.grad(root)(np.eye(3) + np.outer(v, v) / 7)).all()
    assert np.isfinite(mg.grad(lambda A: np.linalg.eigh(A)[1][0, -1])(np.eye(3) + np.outer(v, v))).all()


def test_the_eigenvalues_of_a_constant_tensor_are_a_tensor():
    assert np.linalg.eigvalsh(mg.tensor(np.eye(2))).numpy().tolist() == [1, 1]


def test_only_the_triangle_that_numpy_reads_has_a_gradient():
    assert mg.grad(lambda p: np.linalg.eigvalsh(np.eye(2) + np.diag(p, -1))[1])([0.5]) == pytest.approx(1)
    assert mg.grad(lambda p: np.linalg.cholesky(np.eye(2) + np.diag(p, -1))[1, 0])([0.5]) == pytest.approx(1)
