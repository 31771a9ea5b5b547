"""Each check by itself, on a fault that no other check is there to catch first."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from evaluators import batched
from evaluators.collect.checks import preflight
from evaluators.collect.checks.comparing import Difference
from evaluators.collect.checks.noise_or_memory import shows_memory
from evaluators.collect.checks.totals import refuse_drift
from evaluators.results.collection import Check, Engine, Reason
from tests.collect.test_vectors import Native, Pool
from tests.collect.traits import Walk, evaluate, steer, steer_many
from tests.support import Scripted

pytestmark = pytest.mark.usefixtures("brief_ageing")


class Changing(Scripted):
    """After so many resets, one thing about its last step changes."""

    resets = 0

    def __init__(self, what, after):
        super().__init__()
        self.what = what
        self.after = after

    def reset(self, **options):
        self.resets += 1
        if self.what == "start" and self.resets > self.after:
            return super().reset(**options)[0] + 9, {}
        return super().reset(**options)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated and self.resets > self.after:
            if self.what == "observation":
                observation += 1
            elif self.what == "ending":
                terminated, truncated = False, True
        return observation, reward, terminated, truncated, info


class TestTheEnv:
    @pytest.mark.parametrize("what", ["observation", "ending"])
    def test_memory_that_changes_no_cost_is_refused(self, what):
        with pytest.raises(ValueError, match="the env carries something"):
            evaluate(Changing(what, after=10), None, 2)

    def test_it_is_aged_by_a_thousand_resets(self, monkeypatch):
        monkeypatch.setattr(preflight, "_SECONDS_FOR_AGEING", 60)  # however slow this machine is
        monkeypatch.setattr(preflight, "_EFFORT_FOR_COUNTERS", 0)
        with pytest.raises(ValueError, match="the env carries something"):
            evaluate(Changing("start", after=1000), None, 2)

    def test_copies_that_interfere_are_found_before_the_run(self):
        collection = evaluate(partial(Walk, state="module"), steer_many, 5).collection
        assert collection.reasons == (Reason.COPIES_INTERFERE,)

    def test_vector_wrappers_that_draw_get_one_episode_at_a_time(self):
        class Drawing(VectorWrapper):
            def reset(self, **options):
                self.scenario = np.random.random()
                return self.env.reset(**options)

        collection = evaluate(Drawing(SyncVectorEnv([Walk] * 2)), steer_many, 5).collection
        assert collection.reasons == (Reason.WRAPPERS_DRAW,)

    def test_a_rare_build_with_a_wider_range_is_refused(self):
        def make():
            env = gym.make("Pendulum-v1", max_episode_steps=1)
            if np.random.random() < 0.03:
                env.unwrapped.max_torque = 50.0
            return env

        with pytest.raises(ValueError, match="another range than in the copies built before"):
            evaluate(make, "random", 300)

    def test_one_kernel_does_not_stand_for_copies_that_differ_only_late(self):
        env = SyncVectorEnv([partial(gym.make, "CartPole-v1")] * 2)
        assert evaluate(env, "random", 5).collection.engine is Engine.KERNEL
        env.envs[1].unwrapped.x_threshold = 2.0  # which no trial reaches
        assert evaluate(env, "random", 5).collection.engine is Engine.SIDE_BY_SIDE

    def test_a_table_that_lacks_a_cost_is_no_model(self):
        class Taxed(FrozenLakeEnv):
            def step(self, action):
                state, reward, *rest = super().step(action)
                return state, reward - 1, *rest

        with pytest.raises(ValueError, match="paid a cost, that its table does not have"):
            evaluate(Taxed, "random", 5, model=True)


class TestThePolicy:
    def test_entropy_that_changes_no_trial_is_noticed(self):
        def seldom_random(observation):
            return steer(observation) * (np.random.default_rng().random() > 1e-12)

        collection = evaluate(Walk, seldom_random, 5).collection
        assert collection.reasons == (Reason.POLICY_NOT_REPRODUCED,)

    def test_rows_that_mix_only_through_the_state(self):
        class SharedState:
            def predict(self, observation, state, episode_start, deterministic):
                actions = np.zeros((len(observation), 1))
                if state is not None:
                    actions[~episode_start] = state.mean()
                return actions, -0.3 * observation[:, :1]

        collection = evaluate(Walk, SharedState(), 5).collection
        assert collection.reasons == (Reason.ROWS_INTERFERE,)

    def test_a_function_with_memory_follows_one_copy_of_a_native_env(self):
        steps = 0

        def counting(observation):
            nonlocal steps
            steps = steps + 1 if observation else 0
            return steps % 4

        assert evaluate(Native(), counting, 20).collection.engine is Engine.ALONE


class TestOutcomes:
    def test_replays_that_cycle_are_memory(self):
        # They differ in their checksums alone, so they cannot drift.
        rounds = [(Difference(step=1, checksum=turn % 7, total=0.0),) for turn in range(64)]
        assert shows_memory(rounds)
        shuffled = [rounds[index] for index in np.random.default_rng(0).permutation(64)]
        assert not shows_memory(shuffled)

    def test_totals_that_cycle_are_refused(self):
        totals = np.random.default_rng(0).random(40)
        refuse_drift(totals)
        with pytest.raises(ValueError, match="drift, cycle or come in runs"):
            refuse_drift(np.tile(totals, 3))

    def test_a_native_envs_totals_are_tested_even_if_it_replays(self):
        collection = evaluate(Native(), batched(np.copy), 20).collection
        assert collection.reproducible and Check.NO_DRIFT in collection.checks

    def test_native_copies_with_one_random_stream_are_refused(self):
        class OneStream(Native):
            def noise(self):
                return np.full(self.num_envs, self.np_random.random())

        with pytest.raises(ValueError, match="repeated the same episodes"):
            evaluate(OneStream(), "random", 100)

    def test_an_asynchronous_pool_is_refused(self):
        pool = Pool()
        pool.config = {"batch_size": 2}
        with pytest.raises(ValueError, match="returns its fastest copies first"):
            evaluate(pool, "random")
