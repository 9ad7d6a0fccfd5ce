"""GradBench's problems, written from their descriptions. Its k-means and log-sum-exp are in `science.py`'s form."""

import numpy as np
import science
from models import Model


def gmm(points, n, components):
    """A mixture whose precisions have triangular factors, with a Wishart prior."""
    rng = np.random.default_rng(0)

    def loss(xp, alphas, means, log_diagonals, lower, X, below):
        diagonals, L = xp.exp(log_diagonals), lower * below
        centred = X - means[:, None, :]
        z = centred * diagonals[:, None, :] + centred @ xp.swapaxes(L, 1, 2)
        inner = (alphas + xp.sum(log_diagonals, 1))[:, None] - 0.5 * xp.sum(z**2, -1)
        prior = 0.5 * (xp.sum(diagonals**2) + xp.sum(L**2)) - 2 * xp.sum(log_diagonals)
        return xp.sum(xp.logsumexp(inner, 0)) - points * xp.logsumexp(alphas, 0) + prior

    shapes = (components,), (components, n), (components, n), (components, n, n)
    data = rng.normal(size=(points, n)), np.tri(n, k=-1)
    return Model(loss, tuple(rng.normal(size=shape) / 3 for shape in shapes), data)


def kmeans(points, n, clusters):
    """The cost, with the distances from one matrix product."""
    rng = np.random.default_rng(0)

    def loss(xp, centres, X):
        distances = xp.sum(X**2, 1)[:, None] + xp.sum(centres**2, 1) - 2 * (X @ centres.T)
        return xp.sum(xp.amin(distances, 1))

    return Model(
        loss, (rng.normal(size=(clusters, n)),), (rng.normal(size=(points, n)),), by_hand=science.k_means_by_hand
    )


def llsq(points, terms):
    """A polynomial fitted to the sign function."""

    def loss(xp, x, t, s):
        polynomial = x[terms - 1]
        for j in reversed(range(terms - 1)):
            polynomial = polynomial * t + x[j]
        return 0.5 * xp.sum((s - polynomial) ** 2)

    def by_hand(x, t, s):
        powers = np.vander(t, terms, increasing=True)
        residuals = powers @ x - s
        return 0.5 * residuals @ residuals, (residuals @ powers,)

    t = np.linspace(-1, 1, points)
    return Model(loss, (np.random.default_rng(0).normal(size=terms),), (t, np.sign(t)), by_hand=by_hand)


def lstm(layers, characters, bits):
    """An LSTM with diagonal weights, which predicts the next character."""
    rng = np.random.default_rng(0)

    def advance(xp, main, extra, state, now, following):
        *memory, total = state
        x, after = now * extra[0], []
        for i in range(layers):
            weight, bias, hidden, cell = main[i, 0], main[i, 1], memory[2 * i], memory[2 * i + 1]
            forget, enter = xp.sigmoid(x * weight[0] + bias[0]), xp.sigmoid(hidden * weight[1] + bias[1])
            leave, change = xp.sigmoid(x * weight[2] + bias[2]), xp.tanh(hidden * weight[3] + bias[3])
            cell = cell * forget + enter * change
            x = leave * xp.tanh(cell)
            after += [x, cell]
        y = x * extra[1] + extra[2]
        return (*after, total + xp.sum(following * (y - xp.log(xp.sum(xp.exp(y)) + 2))))

    def loss(xp, main, extra, start, text):
        state = (*[start[i] for i in range(2 * layers)], 0.0)
        state = xp.scan(lambda *args: advance(xp, main, extra, *args), state, text[:-1], text[1:])
        return -state[-1] / (bits * (characters - 1))

    params = rng.normal(size=(layers, 2, 4, bits)), rng.normal(size=(3, bits))
    data = rng.normal(size=(2 * layers, bits)), rng.integers(2, size=(characters, bits)) * 1.0
    return Model(loss, params, data, unrolled=True)


def ode(n, steps):
    """Runge-Kutta on y[0]' = x[0] and y[i]' = x[i] y[i - 1], from time 0 to 2."""
    h = 2 / steps

    def loss(xp, x, times):
        def slope(y):
            return xp.concatenate([x[:1], x[1:] * y[:-1]])

        def advance(state, time):
            (y,) = state
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            return (y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3)),)

        return xp.sum(xp.scan(advance, (0 * x,), times)[0])

    return Model(loss, (np.random.default_rng(0).uniform(0.5, 1.5, n),), (np.arange(steps) * h,), unrolled=True)


def det(n):
    """A determinant by expansion in minors."""

    def loss(xp, A):
        entries = [[A[i, j] for j in range(n)] for i in range(n)]

        def minor(row, columns):
            if len(columns) == 1:
                return entries[row][columns[0]]
            total = 0.0
            for i, column in enumerate(columns):
                term = entries[row][column] * minor(row + 1, columns[:i] + columns[i + 1 :])
                total = total - term if i % 2 else total + term
            return total

        return minor(0, tuple(range(n)))

    return Model(loss, (np.random.default_rng(0).normal(size=(n, n)),), unrolled=True)


def ba(cameras, points, sightings):
    """Bundle adjustment: the squared errors of points seen through rotated cameras with radial distortion."""
    rng = np.random.default_rng(0)
    camera_of, point_of = rng.integers(cameras, size=sightings), rng.integers(points, size=sightings)

    def loss(xp, C, P, weights, seen, camera_of, point_of):
        c = C[camera_of]
        x, angle = P[point_of] - c[:, 3:6], xp.sqrt(xp.sum(c[:, :3] ** 2, 1))[:, None]
        k = c[:, :3] / angle
        cross = xp.stack([k[:, i] * x[:, j] - k[:, j] * x[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], 1)
        cosine = xp.cos(angle)
        turned = x * cosine + cross * xp.sin(angle) + k * xp.sum(k * x, 1)[:, None] * (1 - cosine)
        flat = turned[:, :2] / turned[:, 2:]
        r2 = xp.sum(flat**2, 1)
        image = flat * (c[:, 6] * (1 + c[:, 9] * r2 + c[:, 10] * r2**2))[:, None] + c[:, 7:9]
        return xp.sum((weights[:, None] * (image - seen)) ** 2) + xp.sum((1 - weights**2) ** 2)

    C, P = rng.normal(size=(cameras, 11)) / 5, rng.normal(size=(points, 3)) + [0, 0, 9]
    return Model(loss, (C, P, rng.uniform(size=sightings)), (rng.normal(size=(sightings, 2)), camera_of, point_of))


ROWS = {
    "gmm, 1,000×10, 25 parts": lambda: gmm(1000, 10, 25),
    "kmeans, 10,000×16, 100 centres": lambda: kmeans(10_000, 16, 100),
    "llsq, 4,096 points, 128 terms": lambda: llsq(4096, 128),
    "lse, 640,000": lambda: science.log_sum_exp(640_000),
    "lstm, 2 layers, 256 characters": lambda: lstm(2, 256, 14),
    "ode, 1,000 equations, 100 steps": lambda: ode(1000, 100),
    "det, 6×6": lambda: det(6),
    "ba, 49 cameras, 31,843 sightings": lambda: ba(49, 7776, 31_843),
}
