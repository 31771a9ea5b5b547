"""A signal sees the info that the user's own loop would, whichever way the episodes run."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from evaluators import batched
from tests.collect.traits import HOLDERS, evaluate
from tests.support import Draw, Scripted

idle_many = batched(lambda observations: np.zeros((len(observations), 1)))


def of_info(read):
    """A cost function that reads only the info."""
    return lambda *step: read(step[-1])


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_last_info_is_not_the_resets_when_infos_are_a_list(mode):
    env = SyncVectorEnv([Scripted] * 2, autoreset_mode=mode)
    env = VectorWrapper(vector_wrappers.DictInfoToList(env))
    assert set(evaluate(env, None, 10, cost="info:cost").sample.totals) == {3}


class Mixed(Draw):
    """Its excess is the int 0 or a float, which a vector env would give one type."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        excess = max(0, -reward - 0.5)
        info = {"parts": {"excess": excess}, "row": np.array([excess]), "flag": True, "zone": 1}
        return observation, -float(excess), *ends, info


@pytest.mark.parametrize("form", ["wrapped sync", "wrapped dummy"])
def test_values_keep_their_types_under_vector_wrappers(form):
    def excess(info):
        assert info["flag"] is True and type(info["zone"]) is int
        return (info["parts"]["excess"] + info["row"][0]) / 2

    by_info = evaluate(HOLDERS[form]([Mixed] * 3), idle_many, cost=of_info(excess))
    by_reward = evaluate(HOLDERS[form]([Mixed] * 3), idle_many)
    assert by_info.collection.width == 3
    assert list(by_info.sample.totals) == list(by_reward.sample.totals)


def test_a_vector_wrapper_reads_nested_values_whole_and_its_changes_are_kept():
    class Doubling(VectorWrapper):
        def step(self, actions):
            *rest, infos = self.env.step(actions)
            return *rest, {**infos, "zone": 2 * infos["parts"]["excess"]}

    by_info = evaluate(Doubling(SyncVectorEnv([Mixed] * 3)), idle_many, cost="info:zone")
    by_reward = evaluate(SyncVectorEnv([Mixed] * 3), idle_many)
    assert by_info.collection.width == 3
    assert list(by_info.sample.totals) == list(2 * by_reward.sample.totals)
