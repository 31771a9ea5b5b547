"""The tests of independence: silent on independent draws of any law, and loud otherwise."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import stats

from evaluators.collect.checks import independence
from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Stream, seeds_of

RNG = np.random.default_rng(0)
LAWS = {
    "smooth": lambda n: RNG.random(n),
    "coin": lambda n: RNG.integers(2, size=n).astype(float),
    "rare": lambda n: (RNG.random(n) < 0.003).astype(float),
    "constant": np.zeros,
}


@pytest.mark.parametrize("law", LAWS)
def test_independent_draws_raise_no_alarm(law):
    for size in (2, 9, 64, 600) * 15:
        values = LAWS[law](size)
        assert not independence.drifts(values) and not independence.is_periodic(values.tolist())
        assert independence.odd_group(values, RNG.integers(7, size=size)) is None
        assert not independence.repeated_rows([LAWS[law](24) for _ in range(40)], 8)


@pytest.mark.parametrize("level", [0.01, 0.1])
def test_the_chance_of_a_false_alarm_is_as_stated(level, monkeypatch):
    monkeypatch.setattr(independence, "_LOG_FALSE_ALARM", math.log(level))
    # The same few counts come up in every order.
    monkeypatch.setattr(independence, "_is_extreme", functools.cache(independence._is_extreme))
    orders = [np.isin(range(14), highs) * 1.0 for highs in itertools.combinations(range(14), 6)]
    # Two statistics, each with two sides, at the one split that a coin has.
    assert 0 < np.mean([independence.drifts(order) for order in orders]) <= 4 * level
    assert np.mean([independence.is_periodic(order.tolist()) for order in orders]) <= level


def test_dependence_raises_it():
    noise = RNG.random(1000)
    assert independence.drifts(noise + np.linspace(0, 1, 1000))
    assert independence.drifts(noise[1:] + noise[:-1]) and independence.drifts(np.arange(100) % 2)
    assert independence.is_periodic([*noise[:40]] * 3) and independence.is_periodic(
        [0] * 180 + [1] * 20
    )
    groups = np.arange(1000) % 5
    assert independence.odd_group(noise + (groups == 3), groups) is not None
    assert independence.repeated_rows([noise[:30], noise[30:60], noise[:30]], 24) == 2


def test_no_two_episodes_of_a_run_share_an_env_seed():
    seeds = [item.env for stream in Stream for item in seeds_of(0, stream, 0, 100_000)]
    assert len(set(seeds)) == len(seeds) and max(seeds) < 2**31


def test_noise_is_independent_across_episodes_steps_and_draws():
    seeds = np.array([item.policy for item in seeds_of(0, Stream.MAIN, 0, 20_000)], np.uint64)
    now, later = (Noise(seeds, np.full(len(seeds), step)) for step in (0, 1))
    columns = np.column_stack(
        [now.random((20_000, 2)), now.random((20_000,)), later.random((20_000, 2))]
    )
    correlations = np.corrcoef(np.hstack([columns[1:], columns[:-1]]).T) - np.eye(10)
    assert np.abs(correlations).max() < 5 / 20_000**0.5
    assert stats.kstest(columns.ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(later.normal(1, 2, (20_000,)), "norm", (1, 2)).pvalue > 1e-3


def test_many_groups_raise_no_more_false_alarms_than_one(monkeypatch):
    monkeypatch.setattr(independence, "_LOG_FALSE_ALARM", math.log(0.01))
    rng = np.random.default_rng(0)
    groups = np.arange(4000) % 200
    alarms = [independence.odd_group(rng.integers(2, size=4000) * 1.0, groups) for _ in range(20)]
    # Each has a chance of at most 0.02, and of about 0.9 if the level were not shared out.
    assert sum(alarm is not None for alarm in alarms) <= 3
