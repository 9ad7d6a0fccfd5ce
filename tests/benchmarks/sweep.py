"""Every interface at two sizes: python tests/benchmarks/sweep.py

The first table sets each op's forward and backward beside NumPy's forward and PyTorch's both. The second shows how
each job grows when its input is ten times the size. This is for finding gaps, so each part has one process per library.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial, reduce
from pathlib import Path

import numpy as np
from harness import ONE_THREAD, microseconds

SIDES = (7, 700)
OPS = {
    "x + y": None,
    "x * y": None,
    "x / y": None,
    "x ** 3": None,
    "x + y[0]": None,
    "xp.exp(x)": None,
    "xp.log(x)": None,
    "xp.tanh(x)": None,
    "xp.maximum(x, y)": None,
    "xp.where(x > 1, x, y)": None,
    "x.sum(0)": None,
    "x.mean(1)": None,
    "xp.amax(x, 1)": None,
    "x.std(0)": "x.std(0, correction=0)",
    "x.cumsum(1)": None,
    "x.prod(1)": None,
    "np.sort(x)": "x.sort()[0]",
    "x.T.reshape(-1)": None,
    "x[rows]": None,
    "xp.concatenate([x, y])": None,
    "x @ y": None,
    "xp.einsum('ij,jk,kl->il', x, y, x)": None,
    "xp.linalg.solve(x, y)": None,
    "xp.linalg.eigh(x + x.T)[0]": None,
    "xp.linalg.det(x / len(x))": None,
    "mg.sigmoid(x)": "x.sigmoid()",
    "mg.softmax(x)": "x.softmax(-1)",
    "mg.log_softmax(x)": "x.log_softmax(-1)",
}


def time_ops(library):
    import minigrad as mg

    xp, make = np, {"NumPy": np.array, "minigrad": mg.parameter}.get(library)
    if library == "PyTorch":
        import torch as xp

        make = partial(xp.tensor, requires_grad=True)
    for side in SIDES:
        rng = np.random.default_rng(0)
        x, y = (make(rng.uniform(0.5, 1.5, (side, side))) for _ in range(2))
        scope = {"xp": xp, "np": np, "mg": mg, "x": x, "y": y, "rows": rng.integers(side, size=side)}
        for text, in_torch in OPS.items():
            text = text.replace("x)", "x, optimize=True)") if "einsum" in text and library == "NumPy" else text
            forward = eval(f"lambda: {in_torch if in_torch and library == 'PyTorch' else text}", scope)

            def both(forward=forward, x=x, y=y):
                x.grad = y.grad = None
                forward().sum().backward()

            yield microseconds(forward if library == "NumPy" else both, 0.1)


def jobs(n, folder):
    """Calls whose time should grow in proportion to n, or more slowly."""
    import minigrad as mg
    from minigrad import nn, optim

    rng = np.random.default_rng(0)
    x, X, y = rng.normal(size=n), rng.normal(size=(10 * n, 20)), rng.integers(3, size=10 * n)
    table, model = nn.Embedding(10 * n, 32), nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3))
    w, wide = mg.parameter(0.5), nn.Linear(n, 100)
    chain = reduce(lambda h, k: np.sin(h) + w if k > 0 else h * 0.9, x, w)
    wide(x).sum().backward()

    def filled(x):
        out = mg.tensor(np.zeros(n))
        for i in range(n):
            out[i] = x[i] * 2
        return out.sum()

    def step(optimizer):
        for p in optimizer.params:
            p.grad = p.grad
        optimizer.step()

    def fit(**options):
        mg.fit(model, X, y, loss=nn.cross_entropy, optimizer=optim.Adam(model.parameters()), batch_size=50, **options)

    yield "x[i] in a loop", partial(mg.grad(lambda x: sum(x[i] * x[i - 1] for i in range(n))), x)
    yield "B[i] = v in a loop", partial(mg.grad(filled), x)
    yield "stack of n tensors", partial(mg.grad(lambda x: np.stack([x[0] * k for k in range(n)]).sum()), x)
    yield "sum of n losses", partial(mg.grad(lambda w: sum((w - k) ** 2 for k in range(n))), 0.5)
    yield "hvp of x[i] in a loop", partial(mg.hvp, lambda x: sum(x[i] * x[i - 1] for i in range(n)), x, x)
    yield "embedding, 10n rows", lambda: mg.gradients(table(y).sum(), table.weight)
    yield "jvp", partial(mg.jvp, np.tanh, X, X)
    yield "jacobian, 10n × 20", partial(mg.jacobian(lambda w: np.tanh(X @ w)), X[0])
    for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad"):
        yield f"{name}, 100n parameters", partial(step, getattr(optim, name)(wide.parameters()))
    yield "fit, 10n rows", fit
    yield "fit with jit", partial(fit, jit=True)
    yield "gradcheck, 200n entries", partial(mg.gradcheck, lambda X: np.sum(np.tanh(X)), X)
    yield "formula, n steps", lambda: mg.formula(chain, w)
    yield "draw, n steps", lambda: mg.draw(chain).save(folder / "graph.svg")
    yield "save, 100n parameters", partial(mg.save, folder / "run.npz", wide)
    yield "load", partial(mg.load, folder / "run.npz", wide)


def seconds(call):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def python(*args, settings=()):
    return subprocess.check_output([sys.executable, *args], env=os.environ | dict(settings))


def op_times(library):
    """On all cores or on one, whichever is quicker for each op."""
    return map(min, *(json.loads(python(__file__, library, settings=settings)) for settings in ({}, ONE_THREAD)))


def main():
    numpy, ours, torch = map(op_times, ("NumPy", "minigrad", "PyTorch"))
    print(
        "| Op | Side | NumPy forward, µs | minigrad, µs | PyTorch, µs | PyTorch / minigrad |" + "\n" + "|---" * 6 + "|"
    )
    for (side, text), *times in zip([(side, text) for side in SIDES for text in OPS], numpy, ours, torch):
        print(f"| `{text}` | {side} |", *(f"{t:,.1f} |" for t in times), f"{times[2] / times[1]:.2f} |")
    print("\n| Job | n = 1,000, ms | n = 10,000, ms | Growth |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        small, large = ({name: seconds(call) for name, call in jobs(n, Path(folder))} for n in (1000, 10_000))
    for name in small:
        print(f"| {name} | {1e3 * small[name]:,.2f} | {1e3 * large[name]:,.1f} | {large[name] / small[name]:.1f} |")
    python("-m", "compileall", "-q", str(Path(__file__).parents[2] / "minigrad"))
    clock = "import time, numpy; t = time.perf_counter(); import minigrad; print(time.perf_counter() - t)"
    print(f"\nimport minigrad, after NumPy: {1e3 * min(float(python('-c', clock)) for _ in range(9)):.0f} ms")
    print(f"the command: {seconds(partial(python, '-m', 'minigrad', '3(a + bc)', 'a=5', 'b=3', 'c=2')):.2f} s")


if __name__ == "__main__":
    print(json.dumps(list(time_ops(sys.argv[1])))) if sys.argv[1:] else main()
