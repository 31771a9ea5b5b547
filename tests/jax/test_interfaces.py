"""gymnax's two interfaces, and the slower ways for anything that is not JAX's."""

import sys
from collections import namedtuple
from itertools import cycle

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv, FunctionalJaxVectorEnv
from gymnasium.utils.env_checker import check_env
from pytest import approx

from evaluators import Cost, Event, Mean, Return, RiskEvaluator, batched
from evaluators.cli import main
from evaluators.jax import JaxEnv, JaxPolicy
from evaluators.results.collection import Engine, Reason
from tests.jax.worlds import (
    LANES,
    LIMIT,
    STEER,
    NewWalk,
    OldWalk,
    Params,
    Walk,
    Wrapper,
    cost_of,
    of_step,
    plain_steps,
    run,
    steering,
    walk,
)

EPISODES = 120


@of_step
def arrival(step):
    """The distance, and the share of the time limit that is spent."""
    return abs(step.next_observation[0]) + step.next_observation[1]


SIGNALS = {
    "return": Return(),
    "place": Cost(),
    "arrival": Cost(arrival),
    "terminated": Event("termination"),
}


@pytest.fixture(scope="module")
def plain():
    episodes = [plain_steps(episode, gymnax=True) for episode in range(EPISODES)]
    # Some terminate at the very step of the time limit, which is where done is ambiguous.
    assert {steps[-1].terminated for steps in episodes if len(steps) == LIMIT} == {False, True}
    return episodes


def assert_ends_as_the_plain_loop(report, plain, price):
    assert report.collection.engine is Engine.JAX
    assert f"at most {LIMIT} steps" in report.sample.target
    assert report.sample.totals == approx([price * cost_of(steps) for steps in plain], rel=1e-5)
    terminated = [steps[-1].terminated for steps in plain]
    assert list(report.signals["terminated"].sample.totals) == terminated
    assert report.sample.unfinished == 0


@pytest.mark.parametrize(
    ("env", "price"),
    [(OldWalk(), 1), (NewWalk(), 1), (Wrapper(NewWalk()), 2)],
    ids=["old", "new", "wrapped"],
)
def test_a_last_step_shows_why_it_ended_and_its_own_observation(env, price, plain):
    report = run(JaxEnv(env), episodes=EPISODES, signals=SIGNALS)
    assert_ends_as_the_plain_loop(report, plain, price)
    arrivals = [cost_of(steps) + sum(range(len(steps) + 1)) / LIMIT for steps in plain]
    assert report.signals["arrival"].sample.totals == approx(arrivals, rel=1e-5)


def test_a_hidden_last_observation_does_not_matter_if_nothing_reads_it(plain):
    distance = of_step(lambda step: abs(step.info["place"]))
    signals = {**SIGNALS, "arrival": Cost(distance)}
    report = run(JaxEnv(Wrapper(OldWalk())), episodes=EPISODES, signals=signals)
    assert_ends_as_the_plain_loop(report, plain, price=2)
    assert report.signals["arrival"].sample.totals == approx(list(map(cost_of, plain)), rel=1e-5)


def test_a_last_observation_that_is_unknown_is_never_guessed():
    hidden = JaxEnv(Wrapper(OldWalk()))
    for policy in (STEER, "random"):
        with pytest.raises(ValueError, match="without showing its last observation"):
            run(hidden, policy, cost=arrival)
    with pytest.raises(ValueError, match="without showing its last observation"):
        run(gym.Wrapper(hidden))
    with pytest.raises(ValueError, match=r"must also change info\['final_observation'\]"):
        run(JaxEnv(Wrapper(NewWalk(), scale=0.5)), "random")


def test_a_time_limit_that_is_unknown_or_untrue_is_refused():
    class Unlimited(OldWalk):
        def step_env(self, key, state, action, params):
            return super().step_env(key, state, action, Params(max_steps_in_episode=3))

    with pytest.raises(ValueError, match="a time limit cannot be told from termination"):
        run(JaxEnv(Unlimited(), namedtuple("Bare", "edge")(1.5)))
    with pytest.raises(ValueError, match="did not end an episode after params"):
        run(JaxEnv(Unlimited(), Params(max_steps_in_episode=1)))


def test_gymnasiums_adapter_gives_its_env_and_its_limit():
    core = Walk()
    core.transform(jax.jit)
    built = gym.wrappers.TimeLimit(FunctionalJaxEnv(core), LIMIT)
    assert np.array_equal(run(JaxEnv(built)).sample.totals, run(walk()).sample.totals)
    with pytest.raises(ValueError, match="ClipAction cannot be compiled"):
        JaxEnv(gym.wrappers.ClipAction(built))


def test_a_first_state_of_whole_numbers_is_widened_and_dicts_pass_through():
    class Nested(Walk):
        observation_space = gym.spaces.Dict(place=gym.spaces.Box(-9, 9, ()))
        action_space = gym.spaces.Dict(push=gym.spaces.Box(-1, 1, ()), gear=gym.spaces.Discrete(3))

        def initial(self, rng, params):
            return 0

        def transition(self, state, action, rng, params):
            return state + action["push"] * action["gear"]

        def observation(self, state, rng, params):
            return {"place": state}

        def transition_info(self, *step):
            return {}

    def act(observation, key=None):
        return {"push": 0.125 + 0 * observation["place"], "gear": 2}

    def for_many(observations):
        return {"push": 0.125 + 0 * observations["place"], "gear": [2] * len(observations["place"])}

    env = JaxEnv(Nested(), max_episode_steps=3)
    for form, policy in [
        (env, JaxPolicy(act)),
        (env, act),
        (env, batched(for_many)),
        (gym.Wrapper(env), JaxPolicy(act)),
    ]:
        assert set(run(form, policy, 5).sample.totals) == {0.25 + 0.5 + 0.75}


def test_it_is_a_gymnasium_env():
    check_env(walk(), skip_render_check=True)


@pytest.mark.parametrize(
    ("policy", "engine"),
    [(lambda x: -0.5 * x, Engine.ALONE), (batched(lambda x: -0.5 * x), Engine.VMAP)],
)
def test_any_other_policy_runs_the_same_episodes(policy, engine):
    compiled = run(walk(), steering(gain=-0.5, noise=0), EPISODES)
    for env in (walk(), walk):
        report = run(env, policy, EPISODES)
        assert report.collection.engine is engine
        assert Reason.POLICY_NOT_JAX in report.collection.reasons
        assert report.sample.totals == approx(compiled.sample.totals, rel=1e-5)
        assert list(report.sample.lengths) == list(compiled.sample.lengths)


def test_a_time_limit_around_the_env_holds_for_a_batched_policy():
    report = run(gym.wrappers.TimeLimit(walk(), 2), batched(np.zeros_like), EPISODES)
    assert report.collection.engine is Engine.VMAP
    assert report.sample.lengths.max() == 2 and report.sample.unfinished == 0


def test_a_subclass_is_stepped_in_python():
    class Doubled(JaxEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 2 * reward, *rest

    report = run(Doubled(Walk(), max_episode_steps=LIMIT), episodes=10)
    assert report.sample.totals == approx(2 * run(walk(), episodes=10).sample.totals, rel=1e-5)


def test_a_wrapper_in_python_runs_the_same_episodes():
    report = run(gym.wrappers.TransformReward(walk(), lambda reward: 3 * reward))
    assert Reason.WRAPPERS_NOT_JAX in report.collection.reasons
    assert report.sample.totals == approx(3 * run(walk()).sample.totals, rel=1e-5)


def test_a_factory_is_compiled_unless_its_envs_differ():
    assert run(walk).collection.engine is Engine.JAX
    limits = cycle([2, LIMIT])
    factories = [
        (lambda: walk(next(limits)), Reason.BUILDS_DIFFER),
        (lambda: gym.wrappers.TimeLimit(walk(), next(limits)), Reason.BUILDS_DIFFER),
        (lambda: walk(LIMIT + (np.random.random() < 1e-9)), Reason.DRAWS_WHEN_BUILT),
    ]
    for factory, reason in factories:
        assert reason in run(factory, episodes=2, horizon=2, n_envs=1).collection.reasons


def test_a_jax_policy_acts_in_an_ordinary_env_with_each_episodes_keys(optimised):
    @JaxPolicy
    def lean(observation, key):
        return (observation[2] > 0) ^ jax.random.bernoulli(key, 0.2)

    evaluator = RiskEvaluator("CartPole-v1")
    together = evaluator.evaluate(lean, 300, seed=0)
    alone = RiskEvaluator("CartPole-v1", n_envs=1).evaluate(lean, 20, seed=0)
    assert together.collection.batched and together.collection.reproducible
    assert np.array_equal(together.sample.totals[:20], alone.sample.totals)
    assert {trace.matches for trace in evaluator.replay(together, lean)} == {True}


def test_a_jax_policy_that_reads_the_env_is_not_frozen():
    env = gym.make("CartPole-v1", max_episode_steps=30)
    env.reset(seed=0)
    expert = JaxPolicy(lambda x, key: jnp.asarray(env.unwrapped.state)[2] > 0)
    expected = run(env, lambda x: int(x[2] > 0), 8).sample.totals
    assert np.array_equal(run(env, expert, 8).sample.totals, expected)


def test_a_jax_policy_has_an_exact_law_only_if_it_ignores_its_key():
    evaluator = RiskEvaluator("MCP-Commute-v0")
    slow_at_first = JaxPolicy(jax.jit(lambda state, key: state == 0))
    assert evaluator.exact(slow_at_first)[Mean()] == evaluator.exact([1] + [0] * 6)[Mean()]
    rarely_slow = JaxPolicy(lambda state, key: jax.random.bernoulli(key, 1e-6))
    with pytest.raises(ValueError, match="depends on the state alone"):
        evaluator.exact(rarely_slow)


def test_the_wrong_things_are_named():
    with pytest.raises(TypeError, match=r"pass evaluators\.jax\.JaxEnv"):
        RiskEvaluator(OldWalk())
    with pytest.raises(TypeError, match=r"JaxEnv\(\*gymnax.make"):
        JaxEnv((OldWalk(), Params()))
    with pytest.raises(TypeError, match="not written in JAX"):
        JaxEnv("CartPole-v1")
    with pytest.raises(TypeError, match=r"a function of \(observation, key\)"):
        JaxPolicy(lambda observation: 0)


def test_double_precision_is_kept_where_the_user_has_it_on(optimised):
    class Fine(Walk):
        def reward(self, state, action, next_state, rng, params):
            return -1 - 1e-12 + 0 * state

    with jax.enable_x64(True):
        report = run(
            JaxEnv(Fine(), max_episode_steps=1), signals={"c": Cost("reward"), "r": Return()}
        )
    assert set(report.sample.totals) == {1 + 1e-12}


def test_the_command_line_audits_and_replays_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "walker.py").write_text(
        "from tests.jax.worlds import STEER, JaxPolicy, walk\n"
        "env = walk()\n"
        "policy = JaxPolicy(lambda x, key: STEER(x, key))\n"
    )
    audit = "audit walker:env --policy walker:policy --at-least mean=-4 --reward-range -3 0"
    assert main([*audit.split(), "--n-envs", "16", "--json", "r.json"]) == 0
    del sys.modules["walker"]  # the replay has only the record to go by
    assert main(["replay", "r.json", "--trust", "--worst", "1"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "compiled by JAX" in output and "matches the record" in output


def test_a_batched_policy_steps_many_episodes_at_once_and_replays(optimised):
    policy = batched(lambda x: -0.5 * x[:, :1])
    evaluator = RiskEvaluator(JaxEnv(NewWalk()), signals=SIGNALS, **LANES)
    report = evaluator.evaluate(policy, EPISODES, seed=3)
    assert report.collection.engine is Engine.VMAP
    compiled = evaluator.evaluate(steering(gain=-0.5, noise=0), EPISODES, seed=3)
    for name in SIGNALS:
        expected = compiled.signals[name].sample.totals
        assert report.signals[name].sample.totals == approx(expected, abs=1e-5)
    assert {trace.matches for trace in evaluator.replay(report, policy)} == {True}
    with pytest.raises(ValueError, match=r"is NaN.*step \d of episode \d+ of seed 3"):
        run(walk(), batched(lambda x: np.where(x > 1.4, np.nan, 0)), 1000)


def test_gymnasiums_vector_env_is_run_as_one_copy():
    vector = FunctionalJaxVectorEnv(Walk(), 4, LIMIT)
    assert np.array_equal(run(vector).sample.totals, run(walk()).sample.totals)
    with pytest.raises(ValueError, match="stalls every copy"):
        run(gym.wrappers.vector.ClipReward(vector, -1, 0))
