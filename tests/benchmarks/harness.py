"""Times each contender in a process of its own, checks that they agree, and prints a Markdown table."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections import namedtuple

import numpy as np

ROUNDS = 3
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
Measured = namedtuple("Measured", "numbers microseconds waited")


def microseconds(call, seconds=0.6):
    """The lower quartile of many batches: steadier than the mean on a shared machine, fairer than the best."""
    start = time.perf_counter()
    while time.perf_counter() - start < seconds / 4:
        call()
    number = max(1, int(0.01 / timeit.timeit(call, number=1)))
    times, start = [], time.perf_counter()
    while time.perf_counter() - start < seconds or len(times) < 7:
        times.append(timeit.timeit(call, number=number) / number)
    return 1e6 * sorted(times)[len(times) // 4]


def summary(result):
    """A few numbers that depend on every entry of a result."""
    if isinstance(result, list | tuple):
        return [number for part in result for number in summary(part)]
    flat = np.asarray(result.detach() if hasattr(result, "detach") else result, float).ravel()
    return [float(np.abs(flat).sum()), float(np.abs(flat) @ np.linspace(1, 2, flat.size))]


def _work(contender, row_names, rows):
    for name in row_names:
        if call := contender(rows[name]()):
            start = time.perf_counter()
            first = call()
            waited = time.perf_counter() - start
            print(json.dumps([name, summary(first), microseconds(call, 0.2), waited]), flush=True)


def _measure(contenders, row_names):
    """Each contender's result, time and first wait for each row, on all cores or on one, whichever was quicker.

    They take turns, so that a spell in which the machine is slow does not fall on one of them alone.
    """
    best = {contender: {} for contender in contenders}
    for settings, contender in itertools.product([{}, ONE_THREAD] * ROUNDS, contenders):
        command = [sys.executable, sys.argv[0], "--worker", contender, *row_names]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | settings)
        for line in output.stdout.splitlines():
            name, numbers, took, waited = json.loads(line)
            earlier = best[contender].get(name, Measured(numbers, took, waited))
            best[contender][name] = earlier._replace(microseconds=min(took, earlier.microseconds))
    return best


def _print_table(title, row_names, results, ours):
    print(f"| {title}, µs |", " | ".join([*results, *(f"{name} ×" for name in ours)]), "|")
    print("|---" * (len(results) + len(ours) + 1) + "|")
    ratios = {name: [] for name in ours}
    for name in row_names:
        times = {contender: found[name].microseconds for contender, found in results.items() if name in found}
        for contender in times:
            expected = results[next(iter(ours))][name].numbers
            np.testing.assert_allclose(results[contender][name].numbers, expected, 2e-4, err_msg=f"{contender}: {name}")
        for mine, rivals in ours.items():
            ratios[mine].append(min(times[rival] for rival in rivals if rival in times) / times[mine])
        cells = [f"{times[c]:,.{int(times[c] < 100)}f}" if c in times else "" for c in results]
        print(f"| {name} |", " | ".join([*cells, *(f"{ratios[mine][-1]:.2f}" for mine in ours)]), "|")
    means = [f"**{statistics.geometric_mean(ratios[mine]):.2f}**" for mine in ours]
    print("| Geometric mean |" + " |" * len(results), " | ".join(means), "|\n")
    for mine in ours:
        print(f"First call of {mine}, s:", ", ".join(f"{results[mine][name].waited:.3f}" for name in row_names), "\n")


def main(groups, contenders, ours):
    """`groups` maps a title to rows, and `ours` maps each of our contenders to its rivals.

    `contenders` maps a name to a function from a row to a call, or to None where it cannot take part.
    """
    if sys.argv[1:2] == ["--worker"]:
        rows = {name: row for group in groups.values() for name, row in group.items()}
        return _work(contenders[sys.argv[2]], sys.argv[3:], rows)
    for title, rows in groups.items():
        chosen = [name for name in rows if not sys.argv[1:] or any(word in title + name for word in sys.argv[1:])]
        if chosen:
            _print_table(title, chosen, _measure(contenders, chosen), ours)
