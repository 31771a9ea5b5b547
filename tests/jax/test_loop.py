"""The compiled loop gives the plain run's episodes, under every way of asking for them."""

import math

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import stats

from evaluators import Cost, CVaR, Event, Mean, Report, Return, RiskEvaluator, VaR, episode_seeds
from evaluators.jax import JaxEnv, JaxPolicy, step_key
from evaluators.results.collection import Check, Engine, Reason
from evaluators.seeding.seeds import seed_columns
from evaluators.tracing.keys import seed_words
from mcp_gym import FixedHorizon, Geometric
from tests.jax.worlds import LANES, LIMIT, STEER, Params, Walk, cost_of, plain_steps, walk

EPISODES = 70


@pytest.fixture(scope="module")
def plain():
    return [plain_steps(3, episode) for episode in range(EPISODES)]


def run(env=None, policy=STEER, episodes=EPISODES, **options):
    return RiskEvaluator(env or walk(), **{**LANES, **options}).evaluate(policy, episodes, seed=3)


def test_episodes_are_those_of_the_plain_loop(plain):
    report = run()
    assert report.collection.engine is Engine.JAX
    assert "compiled by JAX" in " ".join(str(report).split())
    assert report.sample.totals == approx(list(map(cost_of, plain)), rel=1e-5)
    assert list(report.sample.lengths) == list(map(len, plain))
    assert report.transitions == sum(map(len, plain))
    assert list(report.signals["terminated"].sample.totals) == [steps[-1][3] for steps in plain]
    assert 0.1 < report["terminated"].estimate < 0.9
    assert report.sample.unfinished == 0


def test_an_episode_depends_on_neither_its_block_nor_the_cores(monkeypatch):
    many = run(episodes=5000).sample.totals
    monkeypatch.setattr("loky.cpu_count", lambda: 3)
    assert np.array_equal(run(episodes=1111, workers=2).sample.totals, many[:1111])
    assert len(np.unique(many)) > 4990


def test_no_two_episodes_or_steps_share_a_key():
    env, policy = seed_words(seed_columns(0, 0, 0, 2_000_000)[:2]).astype(np.uint64)
    assert not env[:, 0].any()  # so the word that counts steps is free
    both = np.sort(np.concatenate([env, policy]) @ np.array([2**32, 1], np.uint64))
    assert np.diff(both).all()
    assert jax.random.key_data(step_key(2**64 - 1, 2)).tolist() == [1, 2**32 - 1]


def test_the_noise_of_neighbouring_steps_and_of_the_policy_is_independent():
    """Three steps of uniform noise from each, which sum to the Irwin–Hall law only if so."""

    class Noise(Walk):
        def reward(self, state, action, next_state, rng, params):
            return -jax.random.uniform(rng) - action[0]

    policy = JaxPolicy(lambda observation, key: jax.random.uniform(key))
    report = run(JaxEnv(Noise(), Params(edge=99), max_episode_steps=3), policy, 50_000)
    assert stats.kstest(report.sample.totals, stats.irwinhall(6).cdf).pvalue > 1e-3


def test_a_discount_keeps_the_limit_and_leaves_the_rest_open(plain):
    sample = run(gamma=0.5, cost_range=(0, 4)).sample
    assert sample.low == approx([cost_of(steps, 0.5) for steps in plain], rel=1e-5)
    rests = [0 if steps[-1][3] else 4 * 0.5**LIMIT / (1 - 0.5) for steps in plain]
    assert sample.high - sample.low == approx(rests)


@pytest.mark.parametrize(
    ("env", "options", "unfinished"),
    [
        (lambda: walk(None), {"horizon": 3}, False),
        (lambda: gym.wrappers.TimeLimit(walk(), 3), {}, False),
        (walk, {"reset_policy": FixedHorizon(3)}, True),
    ],
)
def test_every_way_to_stop_early_is_compiled(env, options, unfinished, plain):
    report = run(env(), **options)
    assert report.collection.engine is Engine.JAX
    assert report.sample.totals == approx([cost_of(steps[:3]) for steps in plain], rel=1e-5)
    assert bool(report.sample.unfinished) == unfinished


def test_an_env_that_never_ends_asks_for_a_horizon():
    with pytest.raises(ValueError, match="had not ended after 3,000 steps"):
        run(walk(None, Params(edge=math.inf)), max_steps=3000)


def test_a_long_sum_of_single_precision_rewards_is_covered():
    """Summed in single precision, these come to 1000.16 or so."""

    class Tenth(Walk):
        def reward(self, state, action, next_state, rng, params):
            return jnp.float32(-0.1)

    env = JaxEnv(Tenth(), Params(edge=math.inf), max_episode_steps=10_000)
    report = run(env, measures=VaR(0.5), episodes=16)
    truth, found = 10_000 * float(np.float32(0.1)), report[VaR(0.5)]
    assert found.low <= truth <= found.high < found.low + 1e-7


def test_several_signals_and_events_are_compiled(plain):
    def jump(observation, action, reward, next_observation, terminated, info):
        return jnp.abs(next_observation - observation) + 10 * terminated

    report = run(
        signals={
            "return": Return(),
            "effort": Cost(),
            "jump": Cost(jump),
            "ends": Cost("termination"),
            "right": Event(),
            "last": Event("info:right", when="end"),
            "far": Event("reward <= -1.1"),
            "back": Event(lambda observation, action, *rest: action[0] < -0.3),
        }
    )
    assert report.collection.checks == (Check.PURE, Check.SIGNALS_AGREE)
    expected = {
        "effort": lambda steps: sum(abs(step[1]) for step in steps),
        "jump": lambda steps: sum(abs(step[2] - step[0]) + 10 * step[3] for step in steps),
        "ends": lambda steps: steps[-1][3],
        "right": lambda steps: any(step[2] > 0 for step in steps),
        "last": lambda steps: steps[-1][2] > 0,
        "far": lambda steps: any(abs(step[2]) >= 1.1 for step in steps),
        "back": lambda steps: any(step[1] < -0.3 for step in steps),
    }
    for name, total in expected.items():
        totals = [float(total(steps)) for steps in plain]
        assert report.signals[name].sample.totals == approx(totals, rel=1e-5), name


def test_the_default_signals_are_found_and_a_misspelt_key_is_refused():
    class Safe(Walk):
        def transition_info(self, state, action, next_state, params):
            return {"cost": 2.0, "is_success": next_state > 0}

    report = run(JaxEnv(Safe(), max_episode_steps=LIMIT))
    assert set(report.signals) == {"return", "cost", "success", "terminated"}
    assert list(report.signals["cost"].sample.totals) == list(2.0 * report.sample.lengths)
    with pytest.raises(ValueError, match="Check its spelling"):
        run(signals={"rihgt": Event()})
    with pytest.raises(ValueError, match=r"needs info\['efort'\] at every step"):
        run(cost="info:efort")


def test_a_broken_range_names_its_episode_and_step(plain):
    costs = {
        (episode, age): abs(step[2])
        for episode, steps in enumerate(plain)
        for age, step in enumerate(steps)
    }
    (episode, age), *_ = worst = sorted(costs, key=costs.get, reverse=True)
    between = float(costs[worst[0]] + costs[worst[1]]) / 2
    with pytest.raises(ValueError, match=f"outside cost_range.*step {age} of episode {episode} of"):
        run(cost_range=(0, between))
    just_under = float(costs[worst[0]]) * (1 - 2e-8)
    assert run(cost_range=(0, just_under)).episodes == EPISODES
    with pytest.raises(ValueError, match=r"episode \d+ has a total cost.*outside total_range"):
        run(total_range=(0, 3))


def spoilt(value, place):
    return jnp.where(place > 1.4, jnp.nan, value)


class NanReward(Walk):
    def reward(self, state, action, next_state, rng, params):
        return spoilt(0.0, next_state)


class NanObservation(Walk):
    def observation(self, state, rng, params):
        return spoilt(state[None], state)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (NanReward, {}, "the cost is nan"),
        (NanReward, {"signals": {"far": Event("reward < -1")}}, "cannot tell whether"),
        (NanObservation, {}, "observation has a NaN"),
        (Walk, {"policy": JaxPolicy(lambda x, key: spoilt(0.0, 2 * x))}, r"action \[nan\] is NaN"),
    ],
)
def test_a_nan_names_its_episode(env, options, message):
    with pytest.raises(ValueError, match=rf"{message}.*at step \d of episode \d+ of seed 3"):
        run(JaxEnv(env(), max_episode_steps=LIMIT), **options)


def test_a_discrete_action_must_be_one_of_the_choices():
    class Choosing(Walk):
        action_space = gym.spaces.Discrete(2)

        def transition(self, state, action, rng, params):
            return state + jnp.array([-1, 1])[action]

        def transition_info(self, *step):
            return {}

    env = JaxEnv(Choosing(), max_episode_steps=LIMIT)
    with pytest.raises(ValueError, match="action 2 is NaN, or is not one of the env's choices"):
        run(env, JaxPolicy(lambda x, key: 2 * (x > 0)))
    with pytest.raises(ValueError, match=r"one action of Discrete\(2\), but it returned float32"):
        run(env, JaxPolicy(lambda x, key: x))


def test_episodes_that_miss_the_tail_are_cut_with_no_change_to_the_bound():
    options = {"measures": CVaR(0.9), "cost_range": (0, 3), "gamma": 0.3, "episodes": 4000}
    cut, whole = run(**options), run(**options, tail_resets=False)
    assert cut.transitions < 0.8 * whole.transitions
    assert (cut.sample.low <= whole.sample.low).all()
    assert (cut.sample.high >= whole.sample.high - 1e-12).all()
    assert cut[CVaR(0.9)].high == approx(whole[CVaR(0.9)].high, rel=0.01)


@pytest.mark.parametrize("budget", [1, 50, 30_000])
def test_a_budget_is_spent_and_never_passed(budget):
    report = RiskEvaluator(walk(), **LANES).evaluate(STEER, transitions=budget, seed=3)
    assert 0.5 * budget < report.transitions <= budget
    whole = run(episodes=report.episodes).sample.totals
    assert (report.sample.low <= whole).all() and (whole <= report.sample.high).all()


def test_an_audit_settles_and_its_worst_episodes_replay_from_the_record(tmp_path):
    evaluator = RiskEvaluator(walk(), cost_range=(0, 3), **LANES)
    assert not evaluator.audit(STEER, {Mean(): 2}, seed=3)
    audit = evaluator.audit(STEER, {Mean(): 4}, seed=3)
    assert audit
    audit.report.to_json(tmp_path / "record.json")
    for trace in evaluator.replay(Report.from_json(tmp_path / "record.json"), STEER, worst=2):
        places, actions, _, _ = zip(
            *plain_steps(3, audit.report.sample.ids[trace.episode]), strict=True
        )
        assert trace.total == trace.recorded == sum(trace.costs)
        assert np.ravel(trace.observations) == approx(places, abs=1e-5)
        assert np.ravel(trace.actions) == approx(actions, abs=1e-5)
    with pytest.raises(ValueError, match="another kind of env or policy"):
        evaluator.replay(audit.report, "random")


def test_a_replay_draws_an_env_that_can():
    class Drawn(Walk):
        def render_init(self):
            return None

        def render_image(self, state, render_state):
            return None, np.full((2, 2, 3), 100 + 20 * float(state), np.uint8)

    evaluator = RiskEvaluator(JaxEnv(Drawn(), max_episode_steps=LIMIT), **LANES)
    (trace,) = evaluator.replay(
        evaluator.evaluate(STEER, 9, seed=3), STEER, episodes=[4], frames=True
    )
    shades = [int(100 + 20 * step[2]) for step in plain_steps(3, 4)]
    assert [frame[0, 0, 0] for frame in trace.frames] == shades


def test_a_run_resumes_unless_the_policy_has_changed(tmp_path):
    gain = np.array([0.5], np.float32)
    policy, evaluator = JaxPolicy(lambda x, key: -gain * x), RiskEvaluator(walk(), **LANES)
    first = evaluator.evaluate(policy, 1000, seed=3, resume=tmp_path)
    max(tmp_path.glob("block-*")).unlink()
    again = evaluator.evaluate(policy, 1000, resume=tmp_path)
    assert np.array_equal(first.sample.totals, again.sample.totals)
    gain[0] = 0.4
    with pytest.raises(ValueError, match="cannot be reproduced"):
        evaluator.evaluate(policy, 1000, resume=tmp_path)


def test_every_policy_meets_the_same_starts(plain):
    class Start(Walk):
        def reward(self, state, action, next_state, rng, params):
            return -state

    env, starts = JaxEnv(Start(), max_episode_steps=1), [steps[0][0] for steps in plain]
    for policy in (STEER, JaxPolicy(lambda x, key: x), "random", lambda x: x):
        assert list(run(env, policy).sample.totals) == starts
    assert env.reset(seed=episode_seeds(3, 5).env)[0] == starts[5]


def test_a_comparison_is_paired_and_a_sweep_is_compiled():
    def nudged(observation, key):
        return STEER(observation, key) + 0.01

    evaluator = RiskEvaluator(walk(2), Mean(), cost_range=(0, 3), **LANES)
    policies = {"old": STEER, "new": JaxPolicy(nudged)}
    paired, apart = (
        evaluator.compare(policies, 2000, seed=3, paired=flag).difference(Mean(), "new", "old")
        for flag in (True, False)
    )
    assert paired.high - paired.low < (apart.high - apart.low) / 3
    swept = RiskEvaluator(lambda limit=1: walk(limit), **LANES).sweep(STEER, {"limit": [1, 2]}, 50)
    assert [report.sample.lengths.max() for report in swept.reports.values()] == [1, 2]
    assert {report.collection.engine for report in swept.reports.values()} == {Engine.JAX}


def test_a_reset_policy_takes_the_slower_way():
    report = run(reset_policy=Geometric(0.3), episodes=20)
    assert Reason.RESET_POLICY in report.collection.reasons
    assert report.sample.unfinished
