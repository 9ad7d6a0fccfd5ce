"""Programs in plain NumPy and SciPy, with no autodiff in mind. Each takes a vector, and starts from `START[name]`."""

import numpy as np
from scipy import linalg, special, stats

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
y = X @ np.array([1.0, -0.5]) + rng.normal(size=30)
counts = rng.poisson(3, 30)
times = rng.weibull(1.5, 30) * 2
observed = times < 2.5
START = {}


def start(*values):
    def register(f):
        START[f.__name__] = values
        return f

    return register


@start(0.5, -0.2, 0.1, 1.5)
def robust_regression(p):
    beta, sigma, nu = p[:2], np.exp(p[2]), 2 + np.exp(p[3])
    prior = stats.norm.logpdf(beta, 0, 10).sum() + stats.halfcauchy.logpdf(sigma, scale=2.5)
    return -(stats.t.logpdf(y, df=nu, loc=X.dot(beta), scale=sigma).sum() + prior)


@start(0.2, 0.1, 1.0, 0.5, -1.0)
def zero_inflated_counts(p):
    mu, r, pi = np.exp(X @ p[:2] + p[2]), np.exp(p[3]), special.expit(p[4])
    likelihood = (1 - pi) * stats.nbinom.pmf(counts, r, r / (r + mu))
    likelihood[counts == 0] += pi
    return -np.sum(np.log(likelihood))


@start(1.3, 0.6, 0.2, -0.1)
def censored_survival(p):
    lifetime = stats.weibull_min(p[0], scale=np.exp(p[1] + X @ p[2:]))
    return -np.where(observed, lifetime.logpdf(times), lifetime.logsf(2.5)).sum()


@start(0.3, -1, 0, 1, 0.5, 0.2, -0.1, 0.4)
def gaussian_mixture(p):
    weights = special.softmax(np.array([0, p[0]]))
    means = p[1:5].reshape(2, 2)
    s1, s2, rho = np.exp(p[5]), np.exp(p[6]), np.tanh(p[7])
    cov = np.array([[s1**2, rho * s1 * s2], [rho * s1 * s2, s2**2]])
    logs = np.zeros((len(X), 2))
    for k in range(2):
        logs[:, k] = stats.multivariate_normal.logpdf(X, mean=means[k], cov=cov)
    return -special.logsumexp(logs, axis=1, b=weights).sum()


@start(0.5, 0.8)
def beta_binomial(p):
    a, b = np.exp(p)
    return -np.sum(
        np.log(special.comb(12, counts)) + special.betaln(counts + a, 12 - counts + b) - special.betaln(a, b)
    )


@start(0.4, -0.3, -0.5, 0.2)
def ordered_probit(p):
    cuts = np.r_[-np.inf, p[2], p[2] + np.exp(p[3]), np.inf]
    grade, eta = np.digitize(y, [-0.5, 0.5]), X @ p[:2]
    return -np.log(stats.norm.cdf(cuts[grade + 1] - eta) - stats.norm.cdf(cuts[grade] - eta)).sum()


@start(0.1, 0.2, -1.0)
def gaussian_process(p):
    length, amplitude, noise = np.exp(p)
    distances = ((X[:, None] - X[None]) ** 2).sum(-1)
    K = amplitude * np.exp(-0.5 * distances / length**2)
    K[np.diag_indices_from(K)] += noise
    factor = linalg.cho_factor(K, lower=True)
    return 0.5 * y @ linalg.cho_solve(factor, y) + np.log(np.diag(factor[0])).sum()


@start(0.9, -1.0, -0.5)
def kalman_filter(p):
    F, H = np.array([[1, 0.1], [0, p[0]]]), np.array([[1.0, 0]])
    Q, R = np.diag([1e-3, np.exp(p[1])]), np.array([[np.exp(p[2])]])
    x, P, total = np.zeros(2), np.eye(2), 0.0
    for z in y[:12]:
        x, P = F @ x, F @ P @ F.T + Q
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        total += stats.multivariate_normal(H @ x, S).logpdf(z)
        x, P = x + K @ (z - H @ x), (np.eye(2) - K @ H) @ P
    return -total


@start(1.0, 0.5, -0.5, 1.0)
def hidden_markov(p):
    a, b = special.expit(p[:2])
    log_A = np.log(np.array([[a, 1 - a], [1 - b, b]]))
    alpha = np.empty((len(y), 2))
    alpha[0] = np.log(0.5) + stats.norm.logpdf(y[0], p[2:])
    for t in range(1, len(y)):
        alpha[t] = special.logsumexp(alpha[t - 1][:, None] + log_A, axis=0) + stats.norm.logpdf(y[t], p[2:])
    return -special.logsumexp(alpha[-1])


@start(0.2, 0.1, 0.7)
def garch(p):
    omega, alpha, beta = p
    variance = np.zeros_like(y)
    variance[0] = np.var(y)
    for t in range(1, len(y)):
        variance[t] = omega + alpha * y[t - 1] ** 2 + beta * variance[t - 1]
    return -np.sum(stats.norm.logpdf(y, scale=np.sqrt(variance)))


@start(1.1, 0.4, 0.1, 0.4)
def predator_and_prey(p):
    def slope(u):
        return np.array([p[0] * u[0] - p[1] * u[0] * u[1], p[2] * u[0] * u[1] - p[3] * u[1]])

    path, h = [np.array([3.0, 2.0])], 0.1
    for _ in range(14):
        u = path[-1]
        k1 = slope(u)
        k2 = slope(u + h / 2 * k1)
        k3 = slope(u + h / 2 * k2)
        path.append(u + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + h * k3)))
    return np.mean((np.array(path) - 3 - X[:15]) ** 2)


@start(0.9, 0.3, 0.2)
def compartments(p):
    ka, k12, ke = p
    A = np.array([[-ka, 0, 0], [ka, -k12 - ke, 0.1], [0, k12, -0.1]])
    levels = [linalg.expm(A * t).dot([10, 0, 0])[1] for t in (0.5, 1, 2, 4)]
    return np.sum((np.log(levels) - np.log([3, 4, 3.5, 2])) ** 2)


@start(0.5, 0.1)
def epidemic(p):
    S, I = np.zeros(20), np.zeros(20)
    S[0], I[0] = 990, 10
    for day in range(19):
        cases = p[0] * S[day] * I[day] / 1000
        S[day + 1], I[day + 1] = S[day] - cases, I[day] + cases - p[1] * I[day]
    return -stats.poisson.logpmf(10 * counts[:19], -np.diff(S)).sum()


@start(0.2, 0.1, 0.3)
def heat_equation(p):
    x = np.linspace(0, 1, 12)
    u = np.sin(np.pi * x)
    for _ in range(10):
        new = u.copy()
        new[1:-1] = u[1:-1] + p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        new[0], new[-1] = p[1], p[2]
        u = new
    return np.trapezoid(u**2, x)


@start(100, 0.25, 0.03)
def black_scholes(p):
    S, sigma, r = p
    K, T = np.array([90, 100, 110]), 0.5
    d1 = (np.log(S / K) + (r + sigma**2 / 2) * T) / (sigma * np.sqrt(T))
    return np.sum(S * stats.norm.cdf(d1) - K * np.exp(-r * T) * stats.norm.cdf(d1 - sigma * np.sqrt(T)))


@start(100, 0.3, 0.05)
def american_put(p):
    S, sigma, r = p
    n, dt = 8, 1 / 8
    up = np.exp(sigma * np.sqrt(dt))
    q = (np.exp(r * dt) - 1 / up) / (up - 1 / up)
    value = np.maximum(103 - S * up ** np.arange(-n, n + 1, 2), 0)
    for step in range(n - 1, -1, -1):
        held = np.exp(-r * dt) * (q * value[1:] + (1 - q) * value[:-1])
        value = np.maximum(held, 103 - S * up ** np.arange(-step, step + 1, 2))
    return value[0]


@start(0.3, -0.2, 0.1)
def value_at_risk(p):
    w = special.softmax(p)
    returns = np.c_[X, y] / 100
    cov = np.cov(returns, rowvar=False)
    losses = -returns @ w
    tail = np.sort(losses)[-3:].mean()
    return tail + stats.norm.ppf(0.99) * np.sqrt(w @ cov @ w) + np.percentile(losses, 90)


@start(0.3, -0.6, 0.9)
def robot_arm(q):
    def link(theta, a, alpha):
        c, s = np.cos(theta), np.sin(theta)
        T = np.eye(4)
        T[:3, :3] = [
            [c, -s * np.cos(alpha), s * np.sin(alpha)],
            [s, c * np.cos(alpha), -c * np.sin(alpha)],
            [0, np.sin(alpha), np.cos(alpha)],
        ]
        T[:2, 3] = a * c, a * s
        return T

    T = np.identity(4)
    for theta, a, alpha in zip(q, (0.5, 0.4, 0.2), (np.pi / 2, 0, 0)):
        T = T.dot(link(theta, a, alpha))
    return np.linalg.norm(T[:3, 3] - [0.6, 0.2, 0.1])


@start(0.2, -0.1, 0.3, 0.1, 0.2, 4.0)
def camera_pose(p):
    angle = np.linalg.norm(p[:3])
    k = p[:3] / angle
    K = np.array([[0, -k[2], k[1]], [k[2], 0, -k[0]], [-k[1], k[0], 0]])
    R = np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * K @ K
    points = np.column_stack([X, y]) @ R.T + p[3:]
    return np.sum(special.huber(0.5, points[:, :2] / points[:, 2:] - X / 4))


@start(1.0, 1.5)
def regulator(p):
    A, B, K = np.array([[0, 1], [0.5, 0]]), np.array([[0], [1.0]]), np.atleast_2d(p)
    closed = A - B @ K
    cost = linalg.solve_continuous_lyapunov(closed.T, -(linalg.block_diag(1, 0.1) + K.T @ K))
    return np.trace(linalg.sqrtm(cost))
