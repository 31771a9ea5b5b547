"""Any mixture of habits gives the plain loop's totals, or a refusal that is called for."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evaluators.collect.workers import pool
from tests.collect import traits
from tests.collect.traits import POLICIES, Leaky, Walk, evaluate, in_form, plain_totals


def monitored(env):
    from stable_baselines3.common.monitor import Monitor  # here, since workers import this file

    return Monitor(env)


def halved(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward / 2)


def shifted(env):
    return gym.wrappers.TransformObservation(env, lambda seen: seen + 1, env.observation_space)


#: Each stack of wrappers, and the one that gives the rewards that are meant.
WRAPPERS = {
    "none": (lambda env: env,) * 2,
    "time limit": (lambda env: gym.wrappers.TimeLimit(env, 5),) * 2,
    "observations": (shifted,) * 2,
    "rewards": (halved,) * 2,
    "monitor outside": (lambda env: monitored(halved(env)), halved),
    "monitor inside": (lambda env: halved(monitored(shifted(env))), shifted),
}
FAULTS = {
    "walks": "draw the scenario from self.np_random",
    "leaks": r"reset\(\) method",
    "normalises": "NormalizeReward",
}
CARRIED = ["windows", "shared windows", "episode curriculum", "step curriculum", "warmth"]


def build(wrap, **habits):
    return wrap(Walk(**habits))


@pytest.fixture
def one_pool(monkeypatch):
    """The default then takes the same two processes as ``workers=2``, and does not replace them."""
    monkeypatch.setattr(pool, "spare_cores", lambda: 2)


@pytest.mark.usefixtures("one_pool")
@settings(max_examples=150)
@given(
    state=st.sampled_from(["own", "module", "class", "argument"]),
    habit=st.sampled_from(["gymnasium", "keeps", "adds 1", "numpy", "python"]),
    built=st.sampled_from(["fixed", "numpy", "python"]),
    policy=st.sampled_from(list(POLICIES)),
    wrappers=st.sampled_from(list(WRAPPERS)),
    form=st.sampled_from(traits.FORMS),
    workers=st.sampled_from([1, None, 2]),
    fault=st.sampled_from([None] * 9 + list(FAULTS)),
    carries=st.sampled_from(CARRIED),
    seed=st.integers(0, 1000),
)
def test_the_result_is_the_plain_loops(
    state, habit, built, policy, wrappers, form, workers, fault, carries, seed
):
    can_be_sent = form in ("id", "factory", "env", "sync", "dummy")
    if workers == 2 and not can_be_sent:
        workers = None
    # There the env and the policy have global generators of their own, and here they share them.
    assume(form not in traits.IN_OTHER_PROCESSES or policy not in ("global noise", "one coin"))
    habits = {"state": state, "habit": habit, "built": built, "simulator": {}}
    wrap, meant = WRAPPERS[wrappers]
    make_policy, start_policy = POLICIES[policy]
    make = partial(build, wrap, **habits, carries=carries if fault == "walks" else None)
    if fault == "normalises":
        make = partial(build, lambda env: wrap(gym.wrappers.NormalizeReward(env)), **habits)
    run = partial(evaluate, in_form(form, make), episodes=40, seed=seed, workers=workers)
    if fault is not None:
        with pytest.raises(ValueError, match=FAULTS[fault]):
            run(Leaky() if fault == "leaks" else make_policy())
        return
    with traits.briefly_aged():
        report = run(make_policy())
    expected = plain_totals(form, partial(build, meant, **habits), start_policy, 40, seed)
    np.testing.assert_allclose(report.sample.totals, expected, rtol=1e-12)
    assert report.collection.reproducible
    if workers is not None:  # the default goes by how quick the machine is
        assert report.used_workers == (workers == 2)
