"""One row for each use of an op: an expression, and the inputs that it is tried on.

An input is a shape (filled with seeded values in [-1, 1] away from the kinks) or an array. The expression is
evaluated on plain arrays for its expected value, so a row that calls `mg` gives a reference of its own.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

import minigrad as mg
from minigrad.scipy import linalg as sl
from minigrad.scipy import special as sp


class Sample(NamedTuple):
    text: str
    inputs: tuple
    reference: str | None
    promotes: bool  # NumPy itself answers float32 with float64.

    def function(self, text=None):
        return eval(f"lambda {', '.join('xyz'[: len(self.inputs)])}: {text or self.text}", SCOPE)

    def arrays(self, dtype=np.float64):
        rng = np.random.default_rng(len(self.text))
        return [
            (rng.uniform(0.15, 0.9, spec) * rng.choice([-1, 1], spec) if type(spec) is tuple else spec).astype(dtype)
            for spec in self.inputs
        ]


def row(text, *inputs, reference=None, promotes=False):
    return Sample(text, inputs, reference, promotes)


def flat(*parts):
    return np.concatenate([np.ravel(part) for part in parts])


def sym(x):
    return x + np.swapaxes(x, -1, -2)


def spd(x):
    return x @ np.swapaxes(x, -1, -2) + np.eye(x.shape[-1], dtype=x.dtype)


def holed(x):
    return np.where(np.eye(*x.shape, dtype=bool), np.nan, x)


def written(x, key, value):
    x = mg.tensor(x) if isinstance(value, mg.Tensor) else x.copy("K")
    x[key] = value
    return x


SPARSE = sparse.random(4, 3, 0.5, "coo", np.float32, random_state=0)
SCOPE = {"np": np, "la": np.linalg, "sp": sp, "mg": mg, "S": SPARSE, "window": np.lib.stride_tricks.sliding_window_view}
SCOPE |= {"sl": sl}
SCOPE |= {f.__name__: f for f in (flat, sym, spd, holed, written)}
M, V, T = (2, 3), (3,), (2, 3, 4)
POSITIVE = np.array([[0.3, 1.2, 2.5], [0.7, 1.9, 0.45]])
ZEROS = np.array([[2.0, 0, 5], [0, 0, 3], [1, 2, 3]])
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])
GRID = np.array([-0.5, -0.1, 0.3, 0.6])

UNARY = """negative positive square reciprocal exp exp2 expm1 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arctanh abs fabs deg2rad radians rad2deg degrees sinc real conj copy real_if_close nan_to_num
    ravel transpose matrix_transpose fliplr flipud flip rot90 sort tril triu diag diagonal diagflat trace cumsum
    cumprod diff atleast_1d atleast_2d atleast_3d"""
BINARY = "add subtract multiply divide maximum minimum fmax fmin arctan2 hypot logaddexp logaddexp2 copysign"
REDUCTIONS = "sum mean prod max min amax amin var std median average ptp nansum nanmean"

SKIPPING = "nanmax nanmin nanprod nanstd nanvar nanmedian nancumsum nancumprod"

SAMPLES = [
    *[row(f"np.{name}(x)", M) for name in UNARY.split()],
    *[row(f"np.{name}(x)", POSITIVE) for name in ("log", "log2", "log10", "sqrt")],
    *[row(f"np.{name}(x, y)", *shapes) for name in BINARY.split() for shapes in ((M, V), ((2, 1), (1, 3)), ((), ()))],
    *[
        row(f"np.{name}(x{settings})", T)
        for name in REDUCTIONS.split()
        for settings in ("", ", axis=-2", ", axis=(2, 0), keepdims=True")
    ],
    *[row(f"x.{name}({axis})", (70, 3)) for name in ("sum", "mean", "max", "min") for axis in (0, 1)],
    *[row(f"x {op} y", M, V) for op in "+-*/%"],
    *[row(f"(2.5 {op} x) * (x {op} 2)", POSITIVE * 0.9) for op in ("+", "-", "*", "/", "**", "%")],
    *[row(f"np.where(x {op} y, x * y, y)", M, V) for op in ("<", "<=", ">", ">=", "==", "!=")],
    row("-x + abs(x) * +x", M),
    row("x ** y", POSITIVE, V),
    row("x ** 3 + x ** -2 + x ** 1 + x ** 0", M),
    row("np.float_power(x, y)", POSITIVE, V, promotes=True),
    row("np.fmod(x, y) + np.divmod(x, y)[1]", POSITIVE, V),
    row("np.arccosh(x + 1)", POSITIVE),
    row("np.sinc(x)", np.array([0, 1e-9, 0.05, 2.5])),
    row("np.angle(x) * x + np.imag(x)", V),
    row("x.astype(np.float64)", M, promotes=True),
    row("x * np.floor(3 * x) * np.sign(x) + np.round(x, 1) + x // 2", np.array([0.42, -0.77])),
    row("np.clip(x, -0.5, 0.5) * x.clip(min=0) + np.clip(x, None, 0.1)", T),
    row("np.clip(x, -abs(y), abs(z))", T, (4,), ()),
    row("np.where([1, 0, 2], x, 0.5) + np.where((x > 0) & ~(x > 0.5), x, 0)", M),
    row("np.sum(x, 1, where=x > 0, initial=2) + np.max(x, 1, where=x > 0, initial=0.1)", M),
    row("np.add.reduce(x) + np.multiply.accumulate(x, 1)", M),
    row("np.subtract.outer(x, y)", M, V),
    row("x.var(0, ddof=1) + x.std(0, ddof=1)", T),
    row("x.prod(1) + x.cumprod(0).sum(0)", ZEROS),
    row("x.cumprod(-1) + x.cumsum(0)", (2, 7)),
    row("np.average(x, 1, y ** 2)", T, V),
    row("np.nansum(np.where([[1, 0, 1]], x, np.nan), 0) + np.nanmean(np.where([1, 0, 1], x, np.nan))", M),
    row("np.median(x)", (5,)),
    row("np.cov(x)", (3, 5), promotes=True),
    row("np.cov(x, y, rowvar=False, ddof=0, aweights=[1, 2, 3, 1])", (4, 2), (4,), promotes=True),
    row("np.corrcoef(x, y)", (5,), (5,), promotes=True),
    *[row(f"np.{name}(holed(x){settings})", (3, 4)) for name in SKIPPING.split() for settings in ("", ", axis=1")],
    row("np.nanstd(holed(x), 0, ddof=1, keepdims=True) + np.var(x, 0, where=[[True], [False], [True]])", (3, 4)),
    row("np.quantile(x, [0.1, 0.5, 1], axis=(0, 2)) + np.percentile(x, 30, method='weibull')", T, promotes=True),
    row("np.quantile(x, y**2, 1, keepdims=True)", (2, 5), V, promotes=True),
    row("np.nanpercentile(holed(x), [20, 70], 1) + np.nanquantile(holed(x), 0.4, 1, method='lower')", (3, 4),
        promotes=True),
    row("np.bincount([0, 3, 3], x, 5)", V, promotes=True),
    row("np.select([x > 0.5, x > 0], [x * y, y], 2)", M, V),
    row("np.choose([[0, 1, 0], [1, 1, 0]], [x, y])", M, V),
    row("flat(np.insert(x, 1, y, 0), np.insert(x, [0, 4, 4], y), np.compress([1, 0, 1], x, 1))", M, V),
    row("flat(window(x, (2, 3)), window(x, 4, -1), window(x, (2, 2), (1, 1)))", (3, 5)),
    row("np.apply_along_axis(lambda row: np.outer(row, row[:2]), 1, x)", T),
    row("flat(np.vander(x, 4), np.logspace(x[0], x[1], 3))", V, promotes=True),
    row("la.vector_norm(x, axis=(0, 1), ord=3) + la.matrix_norm(x)[0] + la.vecdot(x, x)[0, 0]", T),
    # Activations
    row("mg.sigmoid(3 * x)", (200,), reference="sp.expit(3 * x)"),
    row("mg.log_sigmoid(3 * x) + mg.softplus(x)", (200,), reference="sp.log_expit(3 * x) + np.logaddexp(0, x)"),
    row("mg.log_sigmoid(x) * mg.softplus(x)", (), reference="sp.log_expit(x) * np.logaddexp(0, x)"),
    row("mg.relu(x) ** 2", (600,), reference="np.maximum(x, 0) ** 2"),
    row("np.log(1 - np.exp(-x))", POSITIVE),
    row("np.log(np.cumsum(np.exp(x), 0))", (5, 2)),
    row("np.log1p(np.exp(-abs(x))) + np.log(1 - mg.sigmoid(x))", M),
    *[row(f"mg.{name}(x, {axis})", T, reference=f"sp.{name}(x, {axis})")
      for name in ("softmax", "log_softmax", "logsumexp") for axis in (-1, (0, 2))],
    row("mg.log_softmax(x)", np.array([[1.0, 1, 0], [2, 2, 2]]), reference="sp.log_softmax(x, -1)"),
    *[row(f"sp.{name}(x)", M) for name in ("expit", "log_expit", "erf", "erfc", "ndtr", "log_ndtr")],
    *[row(f"sp.{name}(x / 3)", POSITIVE) for name in ("logit", "gammaln", "digamma")],
    *[row(f"sp.{name}(x, y)", V, POSITIVE) for name in ("xlogy", "xlog1py")],
    row("sp.erfcx(x) + sp.erfi(x) + sp.dawsn(x) + sp.erfinv(x) + sp.log1p(x) * sp.expm1(x)", M),
    row("sp.erfcinv(x / 3) + sp.ndtri(x / 3) + sp.ndtri_exp(-x) + sp.entr(x) + sp.loggamma(x)", POSITIVE),
    row("sp.gamma(3 * x) * sp.gammasgn(x) + sp.polygamma(2, x * x + 1)", np.array([0.4, -0.5, 1.2]), promotes=True),
    row("sp.rgamma(x)", np.array([-2.0, -0.3, 0, 0.7, 3])),
    row("sp.beta(x, y) + sp.betaln(x, y) + sp.binom(x + 3, y) + sp.kl_div(x, y)", POSITIVE, POSITIVE[0]),
    row("flat(sp.gammainc(2.5, x), sp.gammaincc(0.5, x), sp.gammaincinv(2.5, x / 3), sp.gammainccinv(3.0, x / 3))",
        POSITIVE, promotes=True),
    row("flat(*[f(2.5, 0.7, x / 3) for f in (sp.betainc, sp.betaincc, sp.betaincinv, sp.betainccinv)])",
        POSITIVE, promotes=True),
    row("sp.stdtr(3.5, x)", M, promotes=True),
    row("flat(*[f(1.5, x) for f in (sp.jv, sp.yv, sp.iv, sp.kv, sp.ive, sp.kve)])", POSITIVE, promotes=True),
    row("flat(*[f(x) for f in (sp.j0, sp.j1, sp.i0, sp.i1, sp.i0e, sp.i1e)])", M),
    row("flat(*[f(x) for f in (sp.y0, sp.y1, sp.k0, sp.k1, sp.k0e, sp.k1e)], sp.yn(2, x), sp.kn(2, x))", POSITIVE,
        promotes=True),
    row("sp.logsumexp(x, 1, y**2) + sp.logsumexp(x, b=y, return_sign=True)[0] + sp.multigammaln(x + 3, 3).sum()", M, V,
        promotes=True),
    row("sp.comb(x + 3, 2) + sp.factorial(x)", POSITIVE, promotes=True),
    row("mg.nn.MaxPool2d(2)(x)", (1, 2, 4), reference="x.reshape(1, 2, 2, 2).max((1, 3))[None]"),
    # Shapes and indexing
    row("x.reshape(4, -1).T.flatten() + np.reshape(x, (6, 4), order='F').ravel()", T),
    row("x.transpose(2, 0, 1) + np.moveaxis(x, -1, 0) + np.rollaxis(x, 2) + x.swapaxes(0, 2).mT", T),
    row("np.expand_dims(x, (0, -1)).squeeze(0) + np.squeeze(x)[:, None]", (3, 1, 1)),
    row("np.broadcast_to(x, (2, 4, 3)) * np.full_like(y, y[0])", (4, 1), V),
    row("flat(*np.broadcast_arrays(x, y), *np.meshgrid(x, y))", (2, 1), V),
    *[row(f"x[{key}]", T) for key in (
        "1", "-1, 2, 0", "..., ::-2", ":, None, 1:", "[1, 1, 0]", "[0, 1], :, [3, 3]", "x > 0", "[]",
        ":, [True, False, True]", "np.array([[0], [-1]]), [0, 2]", "np.argmax(x[:, 0, 0])")],
    row("x[0] * x[1] + x[0] * x[[0, 0]].sum(0) + sum(x)", M),
    *[row(f"written(x, {key}, y)", (4, 3), shape) for key, shape in (
        ("1", V), ("slice(1, 3)", ()), ("[0, 2, 0]", (3, 3)), ("x > 0", ()), ("(..., 0)", (1, 4)))],
    row("np.take(x, [[0, 5], [2, 2]]) + x.take([7, -1], 1, mode='wrap')", M),
    row("np.take_along_axis(x, np.array([[2, 2], [0, 1]]), 1)", M),
    row("np.sort(x, 0) + np.sort(x, None).reshape(x.shape)", T),
    row("np.partition(x, 2)[2]", (5,)),
    row("flat(np.roll(x, (1, -2), (0, 2)), np.roll(x, 5), np.flip(x, (0, -1)), np.delete(x, 1, 1))", T),
    row("flat(np.repeat(x, 2), x.repeat([0, 2, 1], axis=-1), np.tile(x, 2), np.tile(x, (2, 1, 2)))", M),
    row("flat(np.diag(x, -1), np.tril(x), np.diagonal(y, 1, 2, 0), y.trace(-1, 1, 2), np.triu(y, 1))", V, T),
    row("np.concatenate([x, y, np.ones_like(x)], -1)", M, (2, 1)),
    row("np.stack([x, y], -1) * np.stack([x[i % 3] for i in range(70)]).sum()", V, V),
    *[row(f"np.{name}([x, y])", *shapes) for name in ("hstack", "vstack", "dstack", "column_stack", "block")
      for shapes in ((V, V), (M, M))],
    row("flat(np.append(x, y), np.block([[x, x], [y, y]]), *np.unstack(x, axis=1))", M, V),
    row("flat(*np.split(x, 2, -1), *np.array_split(x, 2, 1))", T),
    row("flat(*np.hsplit(x, [1, 5]), *np.vsplit(x, 2), *np.dsplit(x, 4))", T),
    row("np.pad(x, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4)))", M),
    *[row(f"np.pad(x, (1, 4), {mode!r})", M) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")],
    # Signals
    row("np.diff(x, 2, 1, prepend=y, append=y)", M, ()),
    row("flat(*np.gradient(x), np.gradient(x, 0.5, axis=1, edge_order=2))", (3, 4)),
    row("np.gradient(x, y, edge_order=2) + np.trapezoid(x, y)", (4,), GRID),
    row("np.linspace(x, y, 4, endpoint=False)", V, ()),
    row("np.interp(x, y, z)", (9,), GRID, (4,), promotes=True),
    row("np.interp(3 * x, y, z, period=2)", (9,), GRID, (4,), promotes=True),
    row("np.polyval(x, y)", V, M),
    *[row(f"np.{name}(x, y, {mode!r})", *shapes) for name in ("convolve", "correlate")
      for mode in ("full", "same", "valid") for shapes in (((5,), (2,)), ((4,), (7,)))],
    # Products
    *[row("x @ y", *shapes) for shapes in (
        (V, V), (M, V), ((2,), M), (M, (3, 4)), (T, (4,)), (V, T), (T, (4, 2)), (M, T), ((2, 1, 2, 3), (3, 3, 1)),
        ((2, 0), (0, 3)), ((0, 3), V), ((1, 1), (1,)), ((2, 0, 3), (3, 2)))],
    *[row("np.dot(x, y)", *shapes) for shapes in (((), M), (M, V), (M, T))],
    row("flat(np.inner(x, y), np.outer(x, y), np.vdot(x, x), np.vecdot(x, y), np.cross(x, y), np.kron(y, x))", M, V),
    row("flat(np.tensordot(x, y, ([1, 0], [1, 0])), np.tensordot(y, x), np.tensordot(y, y, 0))", T, M),
    row("la.multi_dot([x, y, x.T]) + la.matmul(x, la.matrix_transpose(x))", M, (3, 3)),
    *[row(f"np.einsum({spec!r}, {', '.join('xyz'[: len(shapes)])})", *shapes) for spec, shapes in (
        ("ii", [(3, 3)]), ("iij->ji", [(2, 2, 3)]), ("ij,jk", [M, (3, 4)]), ("...j, ...j -> ...", [T, (3, 4)]),
        ("bij,bjk->kb", [T, (1, 4, 2)]), ("ij,j->i", [(2, 1), V]), ("i,ij,j", [(2,), M, V]), (",i->", [(), V]),
        ("ij,ij,ij->j", [M, M, M]), ("Ba,a...", [M, (3, 2)]))],
    row("np.einsum(x, [0, 1], y, [1], [0])", M, V),
    row("mg.matmul(S, x)", (3, 2), reference="S.toarray() @ x"),
    row("x @ S", (4,), reference="x @ S.toarray()"),
    # Linear algebra
    *[row(f"la.norm(x, {order})", (4,)) for order in (None, 1, 2, 3, -1, "np.inf", "-np.inf")],
    *[row(f"la.norm(x, {order}, (2, 1), True)", T) for order in (None, "'fro'", "'nuc'", 1, -1, 2, -2, "np.inf")],
    row("x * la.norm(x, 0)", V),
    row("np.sqrt(np.sum((x[:, None] - x) ** 2, -1))", (3, 2)),
    row("la.inv(spd(x)) + la.matrix_power(x, 5) + la.matrix_power(spd(x), -2)", (2, 3, 3)),
    *[row("la.solve(spd(x), y)", *shapes) for shapes in (((3, 3), V), ((2, 3, 3), V), ((3, 3), T))],
    *[row("la.det(x)", matrix) for matrix in ((1, 1), (2, 3, 3), (7, 7), SINGULAR, np.zeros((2, 2)))],
    row("flat(*la.slogdet(x))", (2, 3, 3)),
    *[row("la.pinv(x, 0.5)", np.array(a)) for a in ([[1, 0.3], [0.1, 0.2], [0.4, 0]], [[1, 0, 0.3], [0, 0.2, 0]])],
    row("la.multi_dot([x, x, y]) + la.multi_dot([y, x, x, x])", (3, 3), V),
    *[row("la.pinv(x)", shape) for shape in (M, (2, 4, 2))],
    *[row("flat(*[la.lstsq(x, y)[i] for i in (0, 1, 3)])", *shapes) for shapes in (((4, 2), (4,)), (M, (2, 2)))],
    row("la.cholesky(spd(x)) + la.cholesky(spd(x), upper=True)", (2, 3, 3)),
    row("flat(la.cholesky(x + 3 * np.eye(3, dtype=x.dtype)), la.eigvalsh(x), la.eigvalsh(x, 'U'))", (3, 3)),
    row("flat(*la.eigh(x), *la.eigh(x, 'U'))", (3, 3)),
    row("flat(la.eigh(sym(x))[0], la.eigh(sym(x), 'U').eigenvectors ** 2, la.eigvalsh(sym(x)))", (2, 3, 3)),
    *[row("flat(*[part ** 2 for part in la.svd(x, full_matrices=False)], la.svdvals(x))", shape)
      for shape in (M, (4, 2), (2, 3, 3))],
    *[row("flat(sl.expm(3 * x), sl.sqrtm(spd(x) + x))", shape) for shape in ((3, 3), (2, 2, 2))],
    row("sl.solve_sylvester(spd(x), spd(y), z)", (2, 2), (3, 3), M),
    row("flat(sl.block_diag(x, 2, y), sl.toeplitz(y, x[0, :2]))", M, V, promotes=True),
    *[row(f"sl.solve_triangular(x + 2, y, {settings})", (3, 3), V) for settings in (
        "0", "'T', True", "1, False, True")],
    *[row(f"sl.cho_solve(sl.cho_factor(spd(x) + x / 9, {lower}), y)", (3, 3), (3, 2)) for lower in (True, False)],
    *[row(f"sl.solve(spd(x) + x / 9, y, {settings})", (3, 3), V) for settings in (
        "transposed=True", "assume_a='pos'", "assume_a='sym'", "True, assume_a='sym'")],
    row("flat(sl.cholesky(spd(x)), sl.inv(spd(x)), sl.det(x), sl.norm(x), sl.eigvalsh(x, lower=False))", (3, 3),
        promotes=True),
    row("flat(sl.solve_continuous_lyapunov(spd(x) + x, x), sl.solve_discrete_lyapunov(x / 9, x))", (3, 3)),
    row("flat(sl.eigvalsh(x, spd(x)), sl.eigh(x, spd(x), lower=False)[1] ** 2, sl.toeplitz(x))", (3, 3)),
    *[row(f"sl.solve_banded({l_u}, x + 2, y)", (3, 4), shape) for l_u, shape in (((1, 1), (4,)), ((0, 2), (4, 2)))],
    row("flat(sp.exprel(x), sp.exprel(x / 50))", M),
    row("flat(np.logaddexp.accumulate(x, axis=1), np.logaddexp.reduce(x))", M),
    row("sp.stdtrit(4, x / 9 + 0.5)", V),
    row("la.svd(x).U[:, :2] ** 2 * la.svd(x, compute_uv=False)", (4, 2)),
]  # fmt: skip
