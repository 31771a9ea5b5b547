"""An exception keeps its type, and names the episode and its seed."""

import re
from functools import partial

import numpy as np
import pytest

from evaluators import RiskEvaluator, batched, episode_seeds
from tests.collect.traits import FORMS, Walk, briefly_aged, evaluate, in_form, steer, steer_many

GUILTY = episode_seeds(0, 37)
WHERE = f"episode 37 of seed 0, whose env seed is {GUILTY.env}"
START = Walk().reset(seed=GUILTY.env)[0]


@pytest.fixture(autouse=True)
def short_checks():
    with briefly_aged():
        yield


class Odd(Exception):
    """Cannot be unpickled, since its arguments are not its constructor's."""

    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")


class Failing(Walk):
    def __init__(self, place, error=ZeroDivisionError):
        super().__init__()
        self.place, self.error = place, error

    def reset(self, *, seed=None, options=None):
        if self.place == "reset" and seed == GUILTY.env:
            raise self.error("no ground")
        return super().reset(seed=seed)

    def step(self, action):
        if self.last_seed == GUILTY.env and self.state["t"] == 2:
            raise self.error("no ground")
        return super().step(action)


def refuses_one_start(observation):
    if (observation == START).all(axis=-1).any():
        raise LookupError("lost")
    return -0.3 * observation[..., :1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("place", "opening"), [("reset", "in"), ("step", "at step 2 of")])
@pytest.mark.parametrize("policy", [steer, steer_many], ids=["alone", "together"])
def test_from_the_env(form, place, opening, policy):
    with pytest.raises(ZeroDivisionError) as raised:
        evaluate(in_form(form, partial(Failing, place)), policy)
    assert str(raised.value) == f"no ground ({opening} {WHERE})"


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("policy", [refuses_one_start, batched(refuses_one_start)])
def test_from_the_policy(policy, workers):
    with pytest.raises(LookupError, match=re.escape(f"lost (at step 0 of {WHERE})")):
        evaluate(Walk, policy, workers=workers)


@pytest.mark.parametrize("policy", [steer, steer_many])
def test_from_the_cost(policy):
    def cost(before, *rest):
        return np.nan if before[0] == START[0] else 1.0

    with pytest.raises(ValueError, match=f"the cost is nan.*at step 0 of {WHERE}"):
        evaluate(Walk, policy, cost=cost)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("error", [KeyError, partial(Odd, 7)])
def test_of_any_type_in_any_process(error, workers):
    with pytest.raises(type(error("x")), match=WHERE):
        evaluate(partial(Failing, "step", error), steer, workers=workers)


def test_replay_runs_just_the_episode_asked_for():
    resets = []

    class Logging(Walk):
        def reset(self, *, seed=None, options=None):
            resets.append(seed)
            return super().reset(seed=seed)

    for policy in (steer, steer_many):
        evaluator = RiskEvaluator(Logging, workers=1)
        report = evaluator.evaluate(policy, 300, seed=0)
        resets.clear()
        (trace,) = evaluator.replay(report, policy, episodes=[37])
        assert resets == [GUILTY.env] and trace.total == report.sample.totals[37]
        assert np.array_equal(trace.observations[0], START)
    with pytest.raises(ValueError, match="an episode must be at most 299"):
        evaluator.replay(report, policy, episodes=[300])
