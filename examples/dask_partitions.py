"""A gradient over data beyond one machine: each worker differentiates its partitions, and the results add up."""

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import minigrad as mg


def summed_loss(w, X, y):
    a = mg.sigmoid(X @ w)
    return -np.sum(y * np.log(a) + (1 - y) * np.log(1 - a))


if __name__ == "__main__":
    gradient = mg.jit(mg.grad(summed_loss), backend="numpy")
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        X = da.random.default_rng(0).normal(size=(200_000, 5), chunks=(50_000, 5)).persist()
        y = (X @ np.arange(5.0) > 0).persist()
        partitions = list(zip(X.to_delayed().ravel(), y.to_delayed()))
        w = np.zeros(5)
        for _ in range(10):
            dw = sum(dask.compute(*[dask.delayed(gradient)(w, *part) for part in partitions])) / len(X)
            w, previous = w - dw, w
        print("w =", w.round(3))
        assert np.allclose(dw, mg.grad(summed_loss)(previous, X.compute(), y.compute()) / len(X))
