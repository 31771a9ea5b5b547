"""What the benchmarks share."""

import math
import time

import numpy as np


def timed(work, repeats=1):
    """The least time of some calls, and the last result."""
    best = math.inf
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


def show(name, value, at_least=None, at_most=None, unit="×", note=""):
    """Print one figure, and whether it meets its target."""
    target = ""
    if at_least is not None:
        target = f"target ≥ {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        target = f"target ≤ {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"  {name:<58}{figure:>8}{unit:<3} {target:<22}{note}", flush=True)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def mean_optimal(process, gamma):
    """The deterministic policy with the least mean cost, by value iteration."""
    table = process.outcomes
    values = np.zeros(process.n_states)
    for _ in range(math.ceil(30 / (1 - gamma))):
        paid = table.probability * (table.cost + gamma * values[table.next_state] * ~table.terminal)
        choices = np.add.reduceat(paid, process.row_start[:-1]).reshape(process.n_states, -1)
        values = choices.min(axis=1)
    return choices.argmin(axis=1)
