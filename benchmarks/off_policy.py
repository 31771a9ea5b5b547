"""Episodes that published off-policy bounds need for our width at 10,000; and our time.

Run it with ``python -m benchmarks off_policy``.
"""

import math
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import off_policy_peers as peers
from benchmarks.common import show, timed
from benchmarks.logged_problems import LEVEL, problems
from evaluators import CVaR, Mean, VaR, certify

EPISODES = 10_000
RUNS = 32
ERROR = 0.05
MOST_TIMES = 128
STEPS_TIMED = 1_000_000


def largest_weight(problem):
    """Over every path that the env allows, by backward induction."""
    table = problem.process.outcomes
    ratios = problem.target / problem.behaviour
    most = np.ones(problem.process.n_states)
    for _ in range(problem.horizon):
        after = ratios[table.state, table.action] * np.where(
            table.terminal, 1.0, most[table.next_state]
        )
        most = np.zeros_like(most)
        np.maximum.at(most, table.state, after)
    return float(most[problem.process.initial > 0].max())


def summaries(problem, episodes, rng):
    """What the peers read of each episode."""
    most = problem.cost_range[1]
    horizon = problem.horizon
    totals, costs, savings = np.zeros((3, episodes))
    weights = np.ones(episodes)
    for age, step in enumerate(problem.steps(episodes, rng)):
        rows = step["episode"]
        share = step["cost"] / (most * horizon)
        weights[rows] *= step["new"] / step["old"]
        steps_spent = np.where(step["terminated"], horizon - age, 1)
        totals[rows] += share
        costs[rows] += weights[rows] * share
        savings[rows] += weights[rows] * (steps_spent / horizon - share)
    return peers.Episodes(totals, weights, costs, savings)


def our_widths(problem, rng, *, hedged):
    """The mean width of each measure, certified alone, as a share of the range."""
    widths = []
    for seed in range(RUNS):
        sample = problem.sample(problem.log(EPISODES, rng), seed, hedged=hedged)
        reports = (certify(sample, measure) for measure in (Mean(), VaR(LEVEL), CVaR(LEVEL)))
        widths.append([report.certificates[0].width() for report in reports])
    return np.mean(widths, axis=0) / (problem.cost_range[1] * problem.horizon)


def times_more(width_at, ours):
    """How many times our episodes bring a peer's width down to ours. Infinite beyond the most."""
    times = 1 / 4
    before = None
    while (width := width_at(times)) > ours:
        if times == MOST_TIMES:
            return math.inf
        times, before = 2 * times, width
    if before is None:
        return times
    return times / 2 ** (math.log(ours / width) / math.log(before / width))


def spelled(times):
    return f"over {MOST_TIMES}×" if math.isinf(times) else f"{times:.3g}×"


def compare(name, problem):
    # On an atom our interval on VaR is a point, which a band of key points could never match.
    problem = replace(problem, blurred=problem.horizon > 1)
    rng = np.random.default_rng(0)
    pool = summaries(problem, 2 * MOST_TIMES * EPISODES, rng)
    pilot = summaries(problem, EPISODES, rng)
    largest = largest_weight(problem)

    def averaged(intervals_of):
        @cache
        def widths_at(times):
            size = int(times * EPISODES)
            starts = range(0, len(pool.totals), size)[:RUNS]
            found = [
                intervals_of(pool.part(start, start + size)) for start in starts[: runs(times)]
            ]
            return np.diff(np.mean(found, axis=0), axis=-1).ravel()

        return widths_at

    def runs(times):
        return max(min(RUNS, int(64 / times)), 2)

    def betting(method, *arguments):
        return averaged(lambda e: method(peers.Betting(e, pilot, largest, ERROR), *arguments))

    hcope = averaged(partial(peers.hcope, error=ERROR))
    bands = [
        averaged(partial(peers.uno, error=ERROR, level=LEVEL, aimed=flag)) for flag in (False, True)
    ]
    bets = (
        betting(peers.Betting.mean),
        *(betting(method, LEVEL) for method in (peers.Betting.var, peers.Betting.cvar)),
    )
    published = (
        ("mean, HCOPE", 8, lambda times: hcope(times)[0]),
        ("VaR, UnO", 20, lambda times: min(band(times)[0] for band in bands)),
        ("CVaR, UnO", 20, lambda times: min(band(times)[1] for band in bands)),
    )
    print(f"  {name}: E w² = {np.mean(pool.weights**2):.3g}, max_ratio = {problem.max_ratio:.3g}")
    hedged, plain = (our_widths(problem, rng, hedged=flag) for flag in (True, False))
    for (label, target, width_at), bet, ours, unhedged in zip(
        published, bets, hedged, plain, strict=True
    ):
        against_bets = times_more(lambda times, bet=bet: bet(times)[0], ours)
        without = times_more(width_at, unhedged)
        note = f"betting {spelled(against_bets)}; with no max_ratio {spelled(without)}"
        needed = times_more(width_at, ours)
        label += ", more than" * math.isinf(needed)
        show(f"  {label}", min(needed, MOST_TIMES), at_least=target, note=note)


def speed():
    """Reading a CSV and certifying the default measures, beside pandas reading it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "steps.csv")
        for name in ("machine, near", "bandit, near"):
            problem = problems()[name]
            episodes = STEPS_TIMED // problem.horizon
            problem.log(episodes, np.random.default_rng(0)).to_csv(path, index=False)
            ours, _ = timed(lambda p=problem: str(certify(p.sample(path, 0))), repeats=2)
            theirs, _ = timed(partial(pd.read_csv, path), repeats=2)
            note = f"{ours / theirs:.1f}× pandas' read"
            show(
                f"a million steps in {episodes:,} episodes", ours, at_most=10, unit=" s", note=note
            )


def main():
    for name, problem in problems().items():
        compare(name, problem)
    speed()
