"""The benchmark's models that are not regressions: array programs of other kinds, and Python loops."""

import numpy as np
from models import Model


def _log_sum_exp_by_hand(x, axis):
    top = x.max(axis, keepdims=True)
    weights = np.exp(x - top)
    totals = weights.sum(axis, keepdims=True)
    weights *= 1 / totals
    return (top + np.log(totals)).sum(), weights


def mixture(m, n, components):
    """A Gaussian mixture with diagonal covariances."""
    rng = np.random.default_rng(0)

    def loss(xp, logits, means, log_scales, X):
        z = (X[:, None, :] - means) * xp.exp(-log_scales)
        log_density = -0.5 * xp.sum(z**2, -1) - xp.sum(log_scales, -1)
        return -xp.mean(xp.logsumexp(log_density + logits, 1)) + xp.logsumexp(logits, 0)

    def by_hand(logits, means, log_scales, X):
        precisions, squares = np.exp(-2 * log_scales), X * X
        offsets = logits - log_scales.sum(1) - 0.5 * (means * means * precisions).sum(1)
        scores = (means * precisions) @ X.T - 0.5 * precisions @ squares.T + offsets[:, None]
        (totals, shares), (total, prior) = _log_sum_exp_by_hand(scores, 0), _log_sum_exp_by_hand(logits, 0)
        mass, first, second = shares.sum(1)[:, None] / m, shares @ X / m, shares @ squares / m
        spread = (second - 2 * means * first + means * means * mass) * precisions
        return total - totals / m, (prior - mass[:, 0], (means * mass - first) * precisions, mass - spread)

    params = rng.normal(size=components), rng.normal(size=(components, n)), rng.normal(size=(components, n)) / 9
    return Model(loss, params, (rng.normal(size=(m, n)),), by_hand=by_hand)


def full_mixture(m, n, components):
    """A Gaussian mixture with a factor of each precision matrix as its parameter, and the density as typed."""
    rng = np.random.default_rng(0)

    def loss(xp, logits, means, factors, X):
        z = (X - means[:, None, :]) @ factors
        density = xp.exp(-0.5 * xp.sum(z * z, -1) + xp.slogdet(factors)[1][:, None])
        return -xp.mean(xp.log(xp.softmax(logits) @ density))

    factors = np.eye(n) + rng.normal(size=(components, n, n)) / 20
    params = rng.normal(size=components), rng.normal(size=(components, n)), factors
    return Model(loss, params, (rng.normal(size=(m, n)),))


def log_sum_exp(*shape):
    def loss(xp, x):
        return xp.sum(xp.logsumexp(x, -1))

    return Model(loss, (np.random.default_rng(0).normal(size=shape),), by_hand=lambda x: _log_sum_exp_by_hand(x, -1))


def attention(batch, length, width, dtype=np.float64):
    """One head of self-attention, a residual, a layer normalisation and a feed-forward layer."""
    rng = np.random.default_rng(0)

    def loss(xp, Wq, Wk, Wv, Wo, X):
        Q, K, V = X @ Wq, X @ Wk, X @ Wv
        H = X + xp.softmax(Q @ xp.swapaxes(K, 1, 2) / width**0.5) @ V
        H = H - xp.mean(H, -1, keepdims=True)
        H = H / xp.sqrt(xp.mean(H**2, -1, keepdims=True) + 1e-5)
        return xp.mean(xp.tanh(H @ Wo) ** 2)

    params = tuple((rng.normal(size=(width, width)) / width**0.5).astype(dtype) for _ in range(4))
    return Model(loss, params, (rng.normal(size=(batch, length, width)).astype(dtype),))


def gaussian_process(m, n):
    """The marginal likelihood, with a length scale for each input."""
    rng = np.random.default_rng(0)

    def loss(xp, log_lengths, log_signal, log_noise, X, y, eye):
        Z = X / xp.exp(log_lengths)
        distances = xp.sum((Z[:, None, :] - Z[None, :, :]) ** 2, -1)
        L = xp.cholesky(xp.exp(log_signal - 0.5 * distances) + xp.exp(log_noise) * eye)
        return 0.5 * xp.sum(xp.solve_lower(L, y) ** 2) + xp.sum(xp.log(xp.diag(L)))

    def by_hand(log_lengths, log_signal, log_noise, X, y, eye):
        Z = X / np.exp(log_lengths)
        lengths = (Z * Z).sum(1)
        K = np.exp(log_signal + Z @ Z.T - 0.5 * (lengths[:, None] + lengths))
        noisy = K + np.exp(log_noise) * eye
        inverse = np.linalg.inv(noisy)
        alpha = inverse @ y
        G = 0.5 * (inverse - np.outer(alpha, alpha))
        W = G * K
        value = 0.5 * y @ alpha + np.log(np.diag(np.linalg.cholesky(noisy))).sum()
        return value, (2 * (W.sum(1) @ (Z * Z) - ((W @ Z) * Z).sum(0)), W.sum(), np.exp(log_noise) * np.trace(G))

    data = rng.normal(size=(m, n)), rng.normal(size=m), np.eye(m)
    return Model(loss, (rng.normal(size=n) / 9, np.array(0.1), np.array(-1.0)), data, by_hand=by_hand)


def pair_potential(atoms):
    """The Lennard-Jones energy."""
    rng = np.random.default_rng(0)

    def loss(xp, P, eye):
        inverse_sixth = (xp.sum((P[:, None, :] - P[None, :, :]) ** 2, -1) + eye) ** -3
        return 2 * xp.sum((inverse_sixth**2 - inverse_sixth) * (1 - eye))

    def by_hand(P, eye):
        lengths = (P * P).sum(1)
        inverse = (1 - eye) / (lengths[:, None] + lengths - 2 * P @ P.T + eye)
        sixth = inverse * inverse * inverse
        force = (24 - 48 * sixth) * sixth * inverse
        return 2 * np.vdot(sixth, sixth - 1), (force.sum(1)[:, None] * P - force @ P,)

    lattice = np.stack(np.unravel_index(np.arange(atoms), (8, 8, 8)), 1)
    return Model(loss, (1.1 * lattice + rng.normal(size=(atoms, 3)) / 20,), (np.eye(atoms),), by_hand=by_hand)


def k_means_by_hand(centres, X):
    nearest = ((centres * centres).sum(1) - 2 * X @ centres.T).argmin(1)
    errors = centres[nearest] - X
    slopes = [np.bincount(nearest, column, len(centres)) for column in errors.T]
    return np.vdot(errors, errors), (2 * np.stack(slopes, 1),)


def k_means(m, n, clusters):
    rng = np.random.default_rng(0)

    def loss(xp, centres, X):
        return xp.sum(xp.amin(xp.sum((X[:, None, :] - centres) ** 2, -1), 1))

    return Model(loss, (rng.normal(size=(clusters, n)),), (rng.normal(size=(m, n)),), by_hand=k_means_by_hand)


def garch(steps):
    def loss(xp, p, returns):
        omega, alpha, beta = xp.exp(p[0]), xp.sigmoid(p[1]), xp.sigmoid(p[2])

        def advance(state, observed):
            variance, total = state
            squared = observed**2
            return omega + alpha * squared + beta * variance, total + xp.log(variance) + squared / variance

        return xp.scan(advance, (omega, 0.0), returns)[1] / 2

    return Model(loss, (np.array([-1.0, -2.0, 1.0]),), (np.random.default_rng(0).normal(size=steps),), unrolled=True)


def runge_kutta(steps):
    """Lotka and Volterra's predators and prey, fitted to observations."""

    def loss(xp, p, observed):
        def slope(s):
            return xp.stack([p[0] * s[0] - p[1] * s[0] * s[1], p[2] * s[0] * s[1] - p[3] * s[1]])

        def advance(state, target):
            (s, total), h = state, 0.05
            k1 = slope(s)
            k2 = slope(s + h / 2 * k1)
            k3 = slope(s + h / 2 * k2)
            s = s + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + h * k3))
            return s, total + xp.sum((s - target) ** 2)

        return xp.scan(advance, (observed[0], 0.0), observed)[1]

    data = (np.random.default_rng(0).uniform(1, 2, (steps, 2)),)
    return Model(loss, (np.array([1.1, 0.4, 0.1, 0.4]),), data, unrolled=True)


def hidden_markov(steps, states):
    """The forward algorithm, normalised at each step."""
    rng = np.random.default_rng(0)

    def loss(xp, logits, means, y):
        A = xp.softmax(logits)

        def advance(state, observed):
            belief, total = state
            belief = (belief @ A) * xp.exp(-0.5 * (observed - means) ** 2)
            evidence = xp.sum(belief)
            return belief / evidence, total + xp.log(evidence)

        return -xp.scan(advance, (xp.softmax(0 * means), 0.0), y)[1]

    params = rng.normal(size=(states, states)), rng.normal(size=states)
    return Model(loss, params, (rng.normal(size=steps),), unrolled=True)


def kalman(steps, states, outputs):
    """The likelihood of a linear Gaussian model."""
    rng = np.random.default_rng(0)

    def loss(xp, A, H, log_noises, y):
        Q, R = xp.exp(log_noises[0]) * np.eye(states), xp.exp(log_noises[1]) * np.eye(outputs)

        def advance(state, observed):
            x, P, total = state
            x, P = A @ x, A @ P @ A.T + Q
            error, S = observed - H @ x, H @ P @ H.T + R
            gain = xp.solve(S, H @ P).T
            total = total + xp.slogdet(S)[1] + error @ xp.solve(S, error)
            return x + gain @ error, P - gain @ S @ gain.T, total

        return xp.scan(advance, (0 * A[0], Q, 0.0), y)[2] / 2

    params = 0.8 * np.eye(states) + rng.normal(size=(states, states)) / 20, rng.normal(size=(outputs, states))
    return Model(loss, (*params, np.array([-1.0, -0.5])), (rng.normal(size=(steps, outputs)),), unrolled=True)


ARRAYS = {
    "Mixture 2,000×6, 5 parts": lambda: mixture(2000, 6, 5),
    "Mixture 12,000×3, 8 full parts": lambda: full_mixture(12_000, 3, 8),
    "Log-sum-exp 40,000": lambda: log_sum_exp(40_000),
    "Log-sum-exp 3,000×300": lambda: log_sum_exp(3000, 300),
    "Attention 8×48×32": lambda: attention(8, 48, 32),
    "Attention 24×96×64, float32": lambda: attention(24, 96, 64, np.float32),
    "Gaussian process 90×2": lambda: gaussian_process(90, 2),
    "Gaussian process 350×4": lambda: gaussian_process(350, 4),
    "Pair potential, 70 atoms": lambda: pair_potential(70),
    "Pair potential, 280 atoms": lambda: pair_potential(280),
    "k-means 1,500×4, 6 centres": lambda: k_means(1500, 4, 6),
    "k-means 6,000×16, 12 centres": lambda: k_means(6000, 16, 12),
}
LOOPS = {
    "GARCH, 400 steps": lambda: garch(400),
    "Runge-Kutta, 40 steps": lambda: runge_kutta(40),
    "Hidden Markov, 150 steps of 5 states": lambda: hidden_markov(150, 5),
}
LONG_LOOPS = {
    "GARCH, 2,000 steps": lambda: garch(2000),
    "Runge-Kutta, 200 steps": lambda: runge_kutta(200),
    "Hidden Markov, 500 steps of 5 states": lambda: hidden_markov(500, 5),
    "Kalman, 1,000 steps of 4 states": lambda: kalman(1000, 4, 2),
}
