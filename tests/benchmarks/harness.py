"""Times each contender in a process of its own, checks that they agree, and prints a Markdown table."""

import json
import statistics
import subprocess
import sys
import time
import timeit

import numpy as np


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


def main(rows, contenders, ours):
    """`contenders` maps a name to a function from a row to a call, or to None where it cannot take part."""
    if sys.argv[1:2] == ["--worker"]:
        for name in sys.argv[3:]:
            if call := contenders[sys.argv[2]](rows[name]()):
                start = time.perf_counter()
                first = call()
                waited = time.perf_counter() - start
                print(json.dumps([name, summary(first), microseconds(call), waited]), flush=True)
        return
    chosen = [name for name in rows if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
    results = {name: {} for name in chosen}
    for contender in contenders:
        command = [sys.executable, sys.argv[0], "--worker", contender, *chosen]
        for line in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines():
            name, *measured = json.loads(line)
            results[name][contender] = measured
    print("| Row, µs |", " | ".join([*contenders, *(f"{name} ×" for name in ours)]), "|")
    print("|---" * (len(contenders) + len(ours) + 1) + "|")
    ratios = {name: [] for name in ours}
    for name, measured in results.items():
        for contender, (numbers, *_) in measured.items():
            np.testing.assert_allclose(numbers, measured[next(iter(ours))][0], 2e-4, err_msg=f"{contender} on {name}")
        for mine, rivals in ours.items():
            ratios[mine].append(min(measured[rival][1] for rival in rivals if rival in measured) / measured[mine][1])
        cells = [f"{measured[c][1]:,.{int(measured[c][1] < 100)}f}" if c in measured else "" for c in contenders]
        print(f"| {name} |", " | ".join([*cells, *(f"{ratios[mine][-1]:.2f}" for mine in ours)]), "|")
    means = [f"**{statistics.geometric_mean(ratios[mine]):.2f}**" for mine in ours]
    print("| Geometric mean |" + " |" * len(contenders), " | ".join(means), "|")
    for mine in ours:
        print(f"\nFirst call of {mine}, s:", ", ".join(f"{results[name][mine][2]:.3f}" for name in chosen))
