"""Whatever Python state changes between calls, a compiled function gives eager mode's result."""

import functools
import logging
import math
import os
import random
import sys
import time
import types
import warnings

import numpy as np
import pytest
from helpers import assert_close, compiled_calls
from scipy import stats

import minigrad as mg
from minigrad import nn, optim

WORLD = """
import functools, math, types
from collections import ChainMap, OrderedDict, UserList, defaultdict, deque, namedtuple
from dataclasses import dataclass
from enum import Enum
import numpy as np, pandas as pd, minigrad as mg
from minigrad import nn
from scipy import sparse

class Rows:
    unit = 1.0
    def __init__(self): self.rows = [1.0, 2.0]
    def __getitem__(self, i): return self.rows[i]
    def __len__(self): return len(self.rows)
    def __rmul__(self, other): return other * self.rows[-1]
    def scale(self): return self.unit * GAIN
    @property
    def first(self): return self.rows[0]
    @classmethod
    def twice(cls): return 2 * cls.unit

class MoreRows(Rows): pass

class Slots:
    __slots__ = ("size",)

@dataclass
class Settings:
    rate: float
    Y: np.ndarray

class Model(nn.Module):
    def __init__(self):
        self.layers, self.gain = [nn.Linear(3, 3, seed=0)], np.random.default_rng(0).random()
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x * self.gain * (1 if self.training else 2)

class Mode(Enum):
    A, B = 1, 2

def helper(x, k=1.0, *, j=2.0): return x * k + j + BIAS
def make():
    c = 1.0
    def get(x): return x * c
    def put(v):
        nonlocal c
        c = v
    return get, put

GAIN, BIAS, POWER, NAME, MODE = 2.0, np.ones(3), 2, "a", Mode.A
rows, more, slots, model, settings = Rows(), MoreRows(), Slots(), Model(), Settings(0.5, np.ones(3))
slots.size = 1.0
get, put = make()
table, numbers, nested, members = {"a": 1.0, "b": 2.0}, [1.0] * 20, [[1.0], {"k": (np.ones(3),)}], {1, 2}
queue, ordered, default = deque([1.0]), OrderedDict(a=1.0, b=2.0), defaultdict(float, a=1.0)
chain, listed, record = ChainMap({}, {"a": 1.0}), UserList([1.0]), types.SimpleNamespace(a=1.0)
pair, bound = namedtuple("Pair", "u v")(1.0, np.ones(3)), functools.partial(helper, k=3.0)
config = types.ModuleType("config")
config.rate = 1.0
w, t = mg.parameter(np.ones(3)), mg.tensor(np.ones(3))
cube = mg.primitive(lambda x: x**3 * rows.unit, lambda g, out, x: 3 * g * x**2 * rows.unit)
frame, matrix = pd.DataFrame({"a": [1.0, 2, 3]}), sparse.csr_array(np.eye(3))
helper.extra = 1.0
"""
# Each term of a function, and the changes that it must follow. `v` is a new number.
TERMS = {
    "x * rows[0]": ["rows.rows[0] = v", "rows.rows = [v, v]", "Rows.__getitem__ = lambda self, i, v=v: v"],
    "x / len(rows)": ["rows.rows.append(v)"],
    "sum(row for row in rows) * x": ["rows.rows.append(v)"],
    "(2.0 * rows) * x": ["rows.rows[-1] = v"],
    "x * rows.scale()": ["GAIN = v", "Rows.unit = v", "rows.unit = v", "rows.scale = lambda v=v: v"],
    "x * more.scale()": ["MoreRows.scale = lambda self, v=v: v", "Rows.scale = lambda self, v=v: -v", "more = Rows()"],
    "x * rows.first * more.twice()": ["rows.rows[0] = v", "MoreRows.unit = v", "Rows.first = property(lambda s: 7)"],
    "x * getattr(record, NAME)": ["record.a = v", "record.b, NAME = v, 'b'"],
    "x * getattr(settings, 'absent', 1)": ["settings.absent = v"],
    "x * slots.size": ["slots.size = v"],
    "settings.rate * settings.Y": ["settings.rate = v", "settings.Y[1] = v", "settings.Y = np.full(3, v)"],
    "model(x)": ["model.gain = v", "model.eval()", "model.layers.append(nn.Tanh())", "model.layers[0].bias.data -= v"],
    "helper(x)": [
        "BIAS[0] = v", "BIAS = np.full(3, v)", "helper.__defaults__ = (v,)", "helper.__kwdefaults__['j'] = v",
        "helper.__code__ = (lambda x, k=0, *, j=0: x - k).__code__",
    ],
    "bound(x) * helper.extra": ["helper.extra = v", "bound.keywords['k'] = v"],
    "get(x)": ["put(v)", "put(np.full(3, v))", "put(int(v * 9))"],
    "x**POWER * MODE.value": ["POWER = 3", "POWER = 2.0", "MODE = Mode.B"],
    "x * table['a'] * len(table)": ["table['a'] = v", "table[str(v)] = v"],
    "x * sum(numbers)": ["numbers[11] = v", "numbers.append(v)"],
    "nested[0][0] * nested[1]['k'][0]": ["nested[0][0] = v", "nested[1]['k'][0][2] = v"],
    "x * (3 in members)": ["members ^= {3}"],
    "x * queue[0] * next(iter(ordered.values()))": ["queue.appendleft(v)", "ordered.move_to_end(next(iter(ordered)))"],
    "x * default['a'] * chain['a'] * listed[0]": [
        "default['a'] = v", "chain['a'] = v", "chain.maps[1]['a'] = v", "listed[0] = v",
    ],
    "pair.u * pair.v": ["pair = pair._replace(u=v)", "pair.v[0] = v"],
    "x * config.rate": ["config.rate = v"],
    "x * abs(-2)": ["abs = lambda x, v=v: v"],
    "x * w * t": ["w.data -= v", "t[0] = v", "t = mg.tensor(np.full(3, v))", "w = mg.parameter(np.full(3, v))"],
    "cube(x)": ["Rows.unit = v"],
    "x * frame['a'].to_numpy() + mg.matmul(matrix, x)": ["frame.loc[0, 'a'] = v", "matrix.data[0] = v"],
    "x * (2 if GAIN > 1.5 else 3) * math.exp(GAIN)": ["GAIN = v"],
    "x * {2.0: 5}.get(GAIN, 1) * isinstance(GAIN, float)": ["GAIN = v", "GAIN = 2.0", "GAIN = 2"],
    "np.log(np.exp(x) / np.sum(np.exp(x))) + np.log(1 + np.exp(-x)) / GAIN": ["x = x * 400", "x = np.tanh(x)"],
    "(x * 2 if x[0] > 0 else x**3)": ["x = -x", "x = np.tanh(x)"],
}  # fmt: skip


def world(terms):
    scope = {"x": np.array([0.3, -1.0, 0.7]), "__name__": __name__}
    exec(WORLD, scope)
    exec(f"def f(x): return np.sum(x + {' + '.join(terms)})", scope)
    return scope


@pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) encountered")
@pytest.mark.parametrize("seed", range(2 * len(TERMS)))
def test_random_changes_to_all_that_it_can_reach(seed):
    rng = random.Random(seed)
    terms = [list(TERMS)[seed // 2], *rng.sample(list(TERMS), 2)]
    scope = world(terms)
    eager = mg.no_grad()(mg.value_and_grad(scope["f"]))
    compiled = mg.no_grad()(mg.jit(mg.value_and_grad(scope["f"]), ["numpy", "numba"][seed % 2]))
    changes = TERMS[terms[0]] + rng.choices([change for term in terms for change in TERMS[term]], k=6)
    for change in ["pass", *rng.sample(changes, len(changes))]:
        scope["v"] = rng.uniform(0.5, 2)
        exec(change, scope)
        scope["x"] = np.clip(scope["x"], -900, 900)
        for actual, expected in zip(compiled(scope["x"]), eager(scope["x"])):
            np.testing.assert_allclose(actual, expected, 1e-10, 1e-12, err_msg=change)


def cached():
    state = [1.0]
    look_up = functools.lru_cache(lambda: state[0])
    return lambda x: x * look_up(), lambda: (state.__setitem__(0, state[0] + 1), look_up.cache_clear())


def sobol():
    engine = stats.qmc.Sobol(1, seed=0)
    return lambda x: x * engine.random(1)[0, 0], lambda: None


def environment():
    os.environ["MINIGRAD_TEST"] = "1"
    return lambda x: x * len(os.environ["MINIGRAD_TEST"]), lambda: os.environ.update(MINIGRAD_TEST="22")


def from_a_file(path):
    path.write_text("1")
    return lambda x: x * np.loadtxt(str(path)), lambda: path.write_text("2")


def by_eval():
    scope = {"k": 1.0}
    return lambda x: x * eval("k", scope), lambda: scope.update(k=scope["k"] + 1)


@pytest.mark.filterwarnings("ignore:jit runs")
@pytest.mark.parametrize("make", [cached, sobol, environment, from_a_file, by_eval])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_state_that_jit_does_not_understand(make, backend, tmp_path):
    results = []
    for wrap in (lambda f: f, functools.partial(mg.jit, backend=backend)):
        f, change = make(tmp_path / "k.txt") if make is from_a_file else make()
        f = wrap(f)
        results.append([(f(1.0), change())[0] for _ in range(3)])
    assert results[0] == results[1] and len(set(results[0])) > 1


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x + (time.time() > 0), "time.time"),
        (lambda x: x + len(f"{x}") * 0 + 1, r"test_jit_state.py, line \d+ prints"),
        (lambda x: x + (open(os.devnull).close() is None), "open"),  # noqa: SIM115
        (lambda x: x + (sys._getframe() is not None), "_getframe"),
    ],
)
def test_the_warning_names_the_cause_once(f, reason):
    compiled = mg.jit(f)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        assert [compiled(np.ones(1))[0] for _ in range(9)] == [2] * 9
    assert len(caught) == 1


def test_a_physics_informed_loss_reaches_its_parameter(run):
    w = mg.parameter(1.0)
    run(lambda: (mg.grad(lambda x: w * x**2)(3.0) + w).backward())()
    assert w.grad == 7


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_step_that_lowers_its_own_rate(backend):
    w = mg.parameter(0.0)
    optimizer = optim.SGD([w], 1.0)

    @functools.partial(mg.jit, backend=backend)
    def step():
        w.backward()
        optimizer.step()
        optimizer.lr *= 0.5

    with pytest.warns(RuntimeWarning, match="changes Python"):
        for _ in range(5):
            step()
    assert (w.item(), optimizer.lr) == (-1.9375, 1 / 32)


def test_a_step_that_reads_its_rate_follows_it():
    optimizer = optim.SGD([mg.parameter(0.0)], 1.0)
    scaled = mg.jit(lambda x: x * optimizer.lr)
    assert scaled(2.0) == 2
    optimizer.lr = 0.25
    assert scaled(2.0) == 0.5


def test_what_a_step_never_names_does_not_matter():
    class Trainer:
        def __init__(self):
            self.model, self.losses, self.started = nn.Linear(2, 1, seed=0), [], iter([time.time()])
            self.optimizer = optim.SGD(self.model.parameters(), 0.1)
            self.log, self.rng = logging.getLogger(__name__), np.random.default_rng()

        def plot(self):
            open("nowhere").close()

        @mg.jit
        def train_step(self, X):
            loss = np.mean(self.model(X) ** 2) * getattr(self, "scale", 1)
            if type(X) is not np.ndarray:
                raise TypeError(f"expected an array, not {type(X).__name__}")
            assert loss.ndim == 0
            loss.backward()
            self.optimizer.step()
            return loss.item()

    trainer = Trainer()
    with compiled_calls() as calls:
        for _ in range(9):
            trainer.losses.append(trainer.train_step(np.eye(2)))
    assert calls.traces <= 2 and type(trainer.losses[0]) is float and trainer.losses == sorted(trainer.losses)[::-1]


def test_a_stand_in_has_the_type_of_what_it_stands_for():
    class Kinds:
        def __call__(self, x, s):
            t = mg.tensor(x)
            return (
                [type(v).__name__ for v in (x, x + 1, x.sum(), s * 2, t)],
                isinstance(x, mg.Tensor),
                hasattr(x, "grad"),
            )

    assert mg.jit(Kinds())(np.ones(2), 1.0) == Kinds()(np.ones(2), 1.0)


def test_a_log_that_steers_the_function_is_not_frozen():
    log = []
    compiled = mg.jit(lambda x: log.append("called") or (x if len(log) < 4 else -x))
    with pytest.warns(RuntimeWarning, match="log"):
        assert [compiled(1.0) for _ in range(5)] == [1, 1, 1, -1, -1]


def test_a_failed_trace_leaves_nothing_behind():
    holder = types.SimpleNamespace(total=np.zeros(100_000), history=[])

    def f(x):
        holder.total += 1
        holder.history.append(x * 2)
        holder.latest = x

    with pytest.warns(RuntimeWarning, match="changes Python"):
        mg.jit(f)(1.0)
    assert (holder.total.max(), holder.history, holder.latest) == (1, [2], 1)


def test_a_global_that_is_set_for_a_moment_is_seen():
    scope = {}
    exec(
        "k = 1.0\ndef inner(x): return x * k\ndef f(x):\n global k\n k = 3.0\n y = inner(x)\n k = 1.0\n return y", scope
    )
    assert mg.jit(scope["f"])(2.0) == 6


def test_an_error_that_the_function_catches():
    def f(A):
        try:
            np.linalg.cholesky(A)
        except np.linalg.LinAlgError:
            return -1
        return 1

    for order in ([1, -1, 1], [-1, 1, -1]):
        compiled = mg.jit(f, "numba")
        with warnings.catch_warnings(action="ignore"):
            assert [compiled(sign * np.eye(2)) for sign in order] == order


def test_a_number_that_python_needs_spares_the_other_stand_ins():
    k = 2.0
    compiled = mg.jit(lambda x, rate: x * rate * math.exp(k))
    with compiled_calls() as calls:
        assert_close([compiled(1.0, rate) for rate in (1.0, 2.0, 3.0)], np.exp(2) * np.array([1, 2, 3]))
    assert calls.traces == 1


def reciprocal(a):
    try:
        return min(1 / a, 10.0)
    except ZeroDivisionError:
        return 0.0


class Config(dict):
    __getattr__ = dict.__getitem__


CONFIG = Config(rate=3.0)


@pytest.mark.filterwarnings("ignore:jit ran")
@pytest.mark.parametrize(
    ("f", "points"),
    [
        (lambda y: sum({0: 1.0, 1: 10.0}.get(label, 1.0) for label in y), np.array([[1, 1, 0], [0, 2, 1]])),
        (lambda y: len(set(y)), np.array([[1, 1, 2], [1, 2, 3]])),
        (lambda x: np.argmax(x) in {0, 1}, np.eye(3)),
        (lambda a: a * ((a > 0) + (a > 1)), [2.0, 0.5, -1.0]),
        (lambda x: (x[0].item() > 0) + (x[1].item() > 0), [np.ones(2), np.array([1.0, -1])]),
        (reciprocal, [2.0, 0.0, 0.01]),
        (lambda x: x * CONFIG.rate, [1.0]),
    ],
)
def test_pythons_own_numbers_keep_their_ways(f, points):
    compiled = mg.jit(f)
    for x in points:
        assert compiled(x) == f(x) and type(compiled(x)) is type(f(x))


def test_results_have_the_types_of_eager_ones():
    w, kept = mg.parameter(np.ones(2)), mg.tensor(np.zeros(2))

    def f(x):
        loss = np.sum(w * w * x)
        loss.backward()
        kept[:] = w.grad
        return w.grad, w.data + 1, mg.gradients(loss, w), optim.clip_grad_norm_([w], 9.0), kept, loss, x + 1

    assert [type(result) for result in mg.jit(f)(np.ones(2))] == [type(result) for result in f(np.ones(2))]


def test_a_counter_goes_on_counting_once_the_function_runs_eagerly():
    class Counting:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x

    counting = Counting()
    compiled = mg.jit(counting)
    with pytest.warns(RuntimeWarning, match="changes Python"):
        assert [(compiled(1.0), counting.calls)[1] for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_class_that_is_called_through_an_instance_is_followed():
    scale = [1.0]

    class Box:
        def __init__(self, x):
            self.x = x * scale[0]

        def __call__(self, x):
            return type(self)(x).x

    compiled = mg.jit(Box(0.0))
    assert compiled(2.0) == 2
    scale[0] = 3.0
    assert compiled(2.0) == 6


def test_lazy_imports_sentinels_and_frozen_dicts_compile():
    scope = {}
    program = """
lazy import numpy as np
lazy from math import pi
MISSING, SETTINGS = sentinel("MISSING"), frozendict(scale=2.0)

def loss(p, weight=MISSING):
    return np.sum(p["w"] ** 2) * p["b"] * SETTINGS["scale"] * (pi if weight is MISSING else weight)
"""
    exec(program, scope)
    slope = mg.jit(mg.grad(scope["loss"]))
    for scale, b in [(2.0, 1.0), (2.0, 3.0), (5.0, 3.0)]:
        scope["SETTINGS"] = frozendict(scale=scale)
        found = slope(frozendict(w=np.array([1.0, 2.0]), b=b))
        assert type(found) is frozendict
        assert_close(found["w"], np.array([2, 4]) * b * scale * math.pi)
