"""Batch normalisation, one gate at a time."""

import numpy as np

rng = np.random.default_rng(3)
target, eps = rng.normal(size=(6, 4)), 1e-3
ARGS = rng.normal(size=(6, 4)), rng.normal(size=4), rng.normal(size=4)


def forward(x, gamma, beta):
    mu = x.mean(axis=0)
    xmu = x - mu
    var = np.mean(xmu**2, axis=0)
    std = np.sqrt(var + eps)
    xhat = xmu / std
    return gamma * xhat + beta, (xmu, var, std, xhat)


def loss(x, gamma, beta):
    out, _ = forward(x, gamma, beta)
    return np.sum(np.sin(out) * target)


def backward(x, gamma, beta):
    N = len(x)
    out, (xmu, var, std, xhat) = forward(x, gamma, beta)
    dout = np.cos(out) * target
    dbeta = dout.sum(axis=0)
    dgamma = np.sum(dout * xhat, axis=0)
    dxhat = dout * gamma
    dstd = -np.sum(dxhat * xmu, axis=0) / std**2
    dvar = 0.5 * dstd / std
    dxmu = dxhat / std
    dxmu += 2 / N * xmu * dvar
    dmu = -dxmu.sum(axis=0)
    dx = dxmu + dmu / N
    return dx, dgamma, dbeta
