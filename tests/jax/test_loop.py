"""The compiled loop gives the plain run's episodes, under every way of asking for them."""

import math

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import stats

from evaluators import (
    Cost,
    CVaR,
    Event,
    Mean,
    Report,
    Return,
    RiskEvaluator,
    VaR,
    batched,
    episode_seeds,
)
from evaluators.collect.blocks import Block
from evaluators.collect.jax.engine import DeviceEngine
from evaluators.jax import JaxEnv, JaxPolicy, step_key
from evaluators.results.collection import Check, Engine, Reason
from evaluators.seeding.seeds import Stream, seed_columns
from evaluators.tracing.keys import seed_words
from mcp_gym import FixedHorizon, Geometric
from tests.jax.worlds import (
    LANES,
    LIMIT,
    STEER,
    Params,
    Walk,
    cost_of,
    of_step,
    plain_steps,
    run,
    steering,
    walk,
)

EPISODES = 70  # as in `run`


@pytest.fixture(scope="module")
def plain():
    return [plain_steps(episode) for episode in range(EPISODES)]


def test_episodes_are_those_of_the_plain_loop(plain):
    report = run(walk())
    assert report.collection.engine is Engine.JAX
    assert "compiled by JAX" in " ".join(str(report).split())
    assert report.sample.totals == approx(list(map(cost_of, plain)), rel=1e-5)
    assert list(report.sample.lengths) == list(map(len, plain))
    assert report.transitions == sum(map(len, plain))
    assert list(report.signals["terminated"].sample.totals) == [
        steps[-1].terminated for steps in plain
    ]
    assert 0.1 < report["terminated"].estimate < 0.9
    assert report.sample.unfinished == 0


def test_an_episode_depends_on_neither_its_block_nor_the_cores(monkeypatch):
    many = run(walk(), episodes=5000).sample.totals
    monkeypatch.setattr("loky.cpu_count", lambda: 3)
    assert np.array_equal(run(walk(), episodes=1111, workers=2).sample.totals, many[:1111])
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
    sample = run(walk(), gamma=0.5, cost_range=(0, 4)).sample
    assert sample.low == approx([cost_of(steps, 0.5) for steps in plain], rel=1e-5)
    rests = [0 if steps[-1].terminated else 4 * 0.5**LIMIT / (1 - 0.5) for steps in plain]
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
    with pytest.raises(ValueError, match="had not ended after 1,000 steps"):
        run(walk(None), steering(gain=-1, noise=0), max_steps=1000)  # which stays within [−1, 1]


def test_a_long_sum_of_single_precision_rewards_is_covered(optimised):
    """Summed in single precision, these come to 1000.16 or so."""

    class Tenth(Walk):
        def reward(self, state, action, next_state, rng, params):
            return jnp.float32(-0.1)

    env = JaxEnv(Tenth(), Params(edge=math.inf), max_episode_steps=10_000)
    report = run(env, measures=VaR(0.5), episodes=16)
    truth = 10_000 * float(np.float32(0.1))
    found = report[VaR(0.5)]
    assert found.low <= truth <= found.high < found.low + 1e-7


def jump(step):
    return jnp.abs(step.next_observation - step.observation) + 10 * step.terminated


def badly_conditioned(step):
    """On made-up steps, rounding alone makes this differ between Python and the compiled loop."""
    angle = (step.next_observation[0] * 3.3 + jnp.pi) % (2 * jnp.pi) - jnp.pi
    return angle**2 + jnp.minimum(jnp.exp(-step.reward), 9) + jnp.log(step.info["effort"] + 1)


def test_several_signals_and_events_are_compiled(plain):
    report = run(
        walk(),
        signals={
            "return": Return(),
            "effort": Cost(),
            "jump": Cost(of_step(jump)),
            "batched": Cost(batched(of_step(lambda step: abs(step.next_observation[:, 0])))),
            "rough": Cost(of_step(badly_conditioned)),
            "ends": Cost("termination"),
            "right": Event(),
            "last": Event("info:right", when="end"),
            "far": Event("reward <= -1.1"),
            "back": Event(of_step(lambda step: step.action[0] < -0.3)),
        },
    )
    assert report.collection.engine is Engine.JAX
    assert report.collection.checks == (Check.PURE, Check.SIGNALS_AGREE)
    expected = {
        "effort": lambda steps: sum(abs(step.action) for step in steps),
        "jump": lambda steps: sum(
            abs(step.next_place - step.place) + 10 * step.terminated for step in steps
        ),
        "batched": cost_of,
        "ends": lambda steps: steps[-1].terminated,
        "right": lambda steps: any(step.next_place > 0 for step in steps),
        "last": lambda steps: steps[-1].next_place > 0,
        "far": lambda steps: any(abs(step.next_place) >= 1.1 for step in steps),
        "back": lambda steps: any(step.action < -0.3 for step in steps),
    }
    for name, total in expected.items():
        totals = [float(total(steps)) for steps in plain]
        assert len(set(totals)) > 1, name
        assert report.signals[name].sample.totals == approx(totals, rel=1e-5), name


def test_the_default_signals_are_found_and_a_misspelt_key_is_refused():
    class Safe(Walk):
        def transition_info(self, state, action, next_state, params):
            return {"cost": 2.0, "is_success": next_state > 0}

    report = run(JaxEnv(Safe(), max_episode_steps=LIMIT))
    assert set(report.signals) == {"return", "cost", "success", "terminated"}
    assert list(report.signals["cost"].sample.totals) == list(2.0 * report.sample.lengths)
    with pytest.raises(ValueError, match="Check its spelling"):
        run(walk(), signals={"rihgt": Event()})
    with pytest.raises(ValueError, match=r"needs info\['efort'\] at every step"):
        run(walk(), cost="info:efort")


def test_a_broken_range_names_its_episode_and_step(plain):
    costs = [
        (float(abs(step.next_place)), episode, age)
        for episode, steps in enumerate(plain)
        for age, step in enumerate(steps)
    ]
    (highest, episode, age), (second, _, _), *_ = sorted(costs, reverse=True)
    with pytest.raises(ValueError, match=f"outside cost_range.*step {age} of episode {episode} of"):
        run(walk(), cost_range=(0, (highest + second) / 2))
    with pytest.raises(ValueError, match="outside cost_range"):
        run(walk(), cost_range=(min(costs)[0] + 1e-3, 3))
    with pytest.raises(ValueError, match=r"episode \d+ has a total cost.*outside total_range"):
        run(walk(), total_range=(0, 3))


def test_a_cost_that_only_rounding_took_out_of_its_range_is_put_back():
    def costs(**options):
        evaluator = RiskEvaluator(walk(), **LANES, **options)
        (trace,) = evaluator.replay(evaluator.evaluate(STEER, 1, seed=3), STEER, episodes=[0])
        return trace.costs

    just_under = max(costs()) * (1 - 2e-8)
    assert max(costs(cost_range=(0, just_under))) == just_under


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
        (Walk, {"policy": steering(bias=math.inf)}, "the cost is inf"),
        (NanReward, {"signals": {"far": Event("reward < -1")}}, "cannot tell whether"),
        (NanObservation, {}, "observation has a NaN"),
        (Walk, {"policy": steering(bias=math.nan)}, r"action \[nan\] is NaN"),
    ],
)
def test_a_nan_or_an_infinity_names_its_episode(env, options, message):
    with pytest.raises(ValueError, match=rf"{message}.*at step \d of episode \d+ of seed 3"):
        run(JaxEnv(env(), max_episode_steps=LIMIT), **options)


def test_a_discrete_action_must_be_one_of_the_choices():
    class Choosing(Walk):
        action_space = gym.spaces.Discrete(2)

        def transition(self, state, action, rng, params):
            return state + jnp.array([-1, 1])[action]

        def transition_info(self, *step):
            return {}

    def answering(choice):
        choices = np.array([choice])
        return JaxPolicy(lambda x, key: choices * (x > 0))

    env = JaxEnv(Choosing(), max_episode_steps=LIMIT)
    with pytest.raises(ValueError, match="action 2 is NaN, or is not one of the env's choices"):
        run(env, answering(2))
    with pytest.raises(ValueError, match="action -1 is NaN, or is not one of the env's choices"):
        run(env, answering(-1))
    with pytest.raises(ValueError, match=r"one action of Discrete\(2\), but it returned float32"):
        run(env, JaxPolicy(lambda x, key: x))


def test_episodes_that_miss_the_tail_are_cut_with_no_change_to_the_bound():
    options = {"measures": CVaR(0.9), "cost_range": (0, 3), "gamma": 0.3, "episodes": 4000}
    cut = run(walk(), **options)
    whole = run(walk(), **options, tail_resets=False)
    assert cut.transitions < 0.8 * whole.transitions
    assert (cut.sample.low <= whole.sample.low).all()
    assert (cut.sample.high >= whole.sample.high - 1e-12).all()
    assert cut[CVaR(0.9)].high == approx(whole[CVaR(0.9)].high, rel=0.01)


@pytest.mark.parametrize("budget", [1, 50, 30_000])
def test_a_budget_is_spent_and_never_passed(budget):
    report = RiskEvaluator(walk(), **LANES).evaluate(STEER, transitions=budget, seed=3)
    assert 0.5 * budget < report.transitions <= budget
    whole = run(walk(), episodes=report.episodes).sample.totals
    assert (report.sample.low <= whole).all() and (whole <= report.sample.high).all()


def test_a_block_stops_where_its_budget_runs_out(monkeypatch):
    """A run plans blocks that fit its budget, so this gives the engine some that do not."""
    engines = []
    run_block = DeviceEngine.run

    def keep_engine(engine, *arguments):
        engines.append(engine)
        return run_block(engine, *arguments)

    monkeypatch.setattr(DeviceEngine, "run", keep_engine)
    run(walk())
    block = Block(Stream.MAIN, first=0, size=1500, steps=LIMIT)  # two pieces
    whole = run_block(engines[0], 3, block, lambda count: None)
    for budget in range(whole.transitions - 500, whole.transitions - 300, 13):
        part = run_block(engines[0], 3, block._replace(budget=budget), lambda count: None)
        assert budget - LANES["n_envs"] < part.transitions == part.lengths.sum() <= budget
        assert np.array_equal(part.ended, part.lengths == whole.lengths)
        assert np.array_equal(part.sums[part.ended], whole.sums[part.ended])


def test_an_audit_settles_and_its_worst_episodes_replay_from_the_record(tmp_path):
    evaluator = RiskEvaluator(walk(), cost_range=(0, 3), **LANES)
    assert not evaluator.audit(STEER, {Mean(): 2}, seed=3)
    audit = evaluator.audit(STEER, {Mean(): 4}, seed=3)
    assert audit
    audit.report.to_json(tmp_path / "record.json")
    traces = evaluator.replay(Report.from_json(tmp_path / "record.json"), STEER, worst=2)
    assert len(traces) == 2
    for trace in traces:
        steps = plain_steps(audit.report.sample.ids[trace.episode])
        assert trace.total == trace.recorded == sum(trace.costs)
        assert np.ravel(trace.observations) == approx([step.place for step in steps], abs=1e-5)
        assert np.ravel(trace.actions) == approx([step.action for step in steps], abs=1e-5)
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
    shades = [int(100 + 20 * step.next_place) for step in plain_steps(4)]
    assert [frame[0, 0, 0] for frame in trace.frames] == shades


def test_a_run_resumes_unless_the_policy_has_changed(tmp_path):
    evaluator = RiskEvaluator(walk(), **LANES)
    first = evaluator.evaluate(STEER, 1000, seed=3, resume=tmp_path)
    max(tmp_path.glob("block-*")).unlink()
    again = evaluator.evaluate(STEER, 1000, resume=tmp_path)
    assert np.array_equal(first.sample.totals, again.sample.totals)
    with pytest.raises(ValueError, match="cannot be reproduced"):
        evaluator.evaluate(steering(gain=-0.3), 1000, resume=tmp_path)


def test_every_policy_meets_the_same_starts(plain):
    class Start(Walk):
        def reward(self, state, action, next_state, rng, params):
            return -state

    env = JaxEnv(Start(), max_episode_steps=1)
    starts = [steps[0].place for steps in plain]
    for policy in (STEER, steering(gain=1, noise=0), "random", lambda x: x):
        assert list(run(env, policy).sample.totals) == starts
    assert env.reset(seed=episode_seeds(3, 5).env)[0] == starts[5]


def test_a_comparison_is_paired():
    env = gym.wrappers.TimeLimit(walk(), 2)
    evaluator = RiskEvaluator(env, Mean(), cost_range=(0, 3), **LANES)
    policies = {"old": STEER, "new": steering(bias=0.01)}

    def width(paired):
        comparison = evaluator.compare(policies, 2000, seed=3, paired=paired)
        difference = comparison.difference(Mean(), "new", "old")
        return difference.high - difference.low

    assert width(paired=True) < width(paired=False) / 3 < math.inf


def test_a_sweep_is_compiled():
    swept = RiskEvaluator(walk, **LANES).sweep(STEER, {"limit": [2, LIMIT]}, 50)
    assert [report.sample.lengths.max() for report in swept.reports.values()] == [2, LIMIT]
    assert {report.collection.engine for report in swept.reports.values()} == {Engine.JAX}


def test_a_reset_policy_takes_the_slower_way():
    report = run(walk(), reset_policy=Geometric(0.3), episodes=20)
    assert Reason.RESET_POLICY in report.collection.reasons
    assert report.sample.unfinished
