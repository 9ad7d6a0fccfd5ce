"""Times each contender in a process of its own, checks that they agree, and prints a Markdown table."""

import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections import namedtuple

import numpy as np

ROUNDS, TURN = 5, 0.08  # How many turns each contender has at a row, and their length in seconds.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
Measured = namedtuple("Measured", "numbers microseconds waited")


def microseconds(call, seconds=0.6):
    """The lower quartile of many batches: steadier than the mean on a shared machine, fairer than the best."""
    start = time.perf_counter()
    while time.perf_counter() - start < seconds / 3:
        call()
    number = max(1, int(0.002 / timeit.timeit(call, number=1)))
    times, start = [], time.perf_counter()
    while time.perf_counter() - start < seconds or len(times) < 4:
        times.append(timeit.timeit(call, number=number) / number)
    return 1e6 * sorted(times)[len(times) // 4]


def summary(result):
    """A few numbers that depend on every entry of a result."""
    if isinstance(result, list | tuple):
        return [number for part in result for number in summary(part)]
    flat = np.asarray(result.detach() if hasattr(result, "detach") else result, float).ravel()
    return [float(np.abs(flat).sum()), float(np.abs(flat) @ np.linspace(1, 2, flat.size))]


def _work(contender, rows):
    """Answer each row's name on the standard input with one turn's measurement."""
    latest = None
    for line in sys.stdin:
        name = json.loads(line)
        if name != latest:
            latest, first = name, None
            if call := contender(rows[name]()):
                start = time.perf_counter()
                first = summary(call()), time.perf_counter() - start
        print(json.dumps(first and [first[0], microseconds(call, TURN), first[1]]), flush=True)


def start_worker(contender, settings):
    command = [sys.executable, sys.argv[0], "--worker", contender]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | settings
    )


def measure(workers, name):
    """Each contender's result, best time and first wait for a row. `workers` are pairs of a contender and a process.

    They take short turns, so that a spell in which the machine is slow does not fall on one of them alone.
    """
    best = {}
    for contender, worker in workers * ROUNDS:
        print(json.dumps(name), file=worker.stdin, flush=True)
        if answer := json.loads(worker.stdout.readline()):
            turn = Measured(*answer)
            earlier = best.get(contender, turn)
            best[contender] = earlier._replace(microseconds=min(turn.microseconds, earlier.microseconds))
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
        return _work(contenders[sys.argv[2]], rows)
    workers = [(name, start_worker(name, settings)) for settings in ({}, ONE_THREAD) for name in contenders]
    for title, rows in groups.items():
        chosen = [name for name in rows if not sys.argv[1:] or any(word in title + name for word in sys.argv[1:])]
        if chosen:
            by_row = {name: measure(workers, name) for name in chosen}
            results = {c: {name: found[c] for name, found in by_row.items() if c in found} for c in contenders}
            _print_table(title, chosen, results, ours)
    for _, worker in workers:
        worker.communicate()
