"""What a trace would freeze is never frozen, and what has changed is never served from a cache."""

import itertools
import logging
import random
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from evaluators import Mean, RiskEvaluator, batched
from evaluators.jax import JaxEnv, JaxPolicy
from evaluators.results.collection import Engine, Reason
from tests.jax.worlds import LANES, LIMIT, STEER, OldWalk, Params, Walk, Wrapper, of_step, run, walk
from tests.support import Draw

CALLS = [0]
GAIN = 0.0


class Tiring:
    """Nothing in its first thousand traces would differ."""

    calls = 0

    def __call__(self, observation, key):
        self.calls += 1
        return observation if self.calls > 1000 else -observation


class Smoothing:
    last = 0.0

    def __call__(self, observation, key):
        self.last = (self.last + observation) / 2
        return self.last


class Anchored:
    first = None

    def __call__(self, observation, key):
        self.first = observation if self.first is None else self.first
        return observation - self.first


class OwnKey:
    def __init__(self):
        self.key = jax.random.key(0)

    def __call__(self, observation, key):
        self.key, key = jax.random.split(self.key)
        return jax.random.uniform(key)


def counting(observation, key):
    def late():
        CALLS[0] += 1
        return CALLS[0] > 1000

    return observation * late()


def rarely(draw):
    return lambda observation, key: observation[:1] * (draw() < 1e-9)


def late_in(iterator):
    return lambda observation, key: observation * (next(iterator) > 1000)


def in_array(counts):
    def act(observation, key):
        counts[0] += 1
        return observation * bool(counts[0] > 1000)

    return act


def in_reference(total):
    def act(observation, key):
        total[...] += 1
        return observation * total[...]

    return act


def by_callback(observation, key):
    return jax.pure_callback(lambda: np.float32(random.random()), jax.ShapeDtypeStruct((), "f"))


KEEPS = "keeps something from one call"
DRAWS = "draws from Python's, numpy's"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (Tiring(), KEEPS),
        (Smoothing(), KEEPS),
        (Anchored(), KEEPS),
        (counting, KEEPS),
        (jax.jit(counting), KEEPS),
        (late_in(itertools.count()), KEEPS),
        (late_in(iter(range(9999))), KEEPS),
        (late_in(number for number in range(9999)), KEEPS),
        (in_array(np.zeros(1)), KEEPS),
        (rarely(np.random.random), DRAWS),
        (rarely(random.random), DRAWS),
        (rarely(np.random.default_rng(0).random), DRAWS),
        (rarely(lambda: np.random.default_rng().random()), DRAWS),
        (jax.jit(rarely(np.random.random)), DRAWS),
        (lambda x, key: jax.random.uniform(jax.random.key(time.time_ns() % 2**31)), "does not do"),
        (by_callback, "calls back into Python"),
        (jax.jit(lambda x, key: jax.lax.cond(x[0] > 0, *[by_callback] * 2, x, key)), "calls back"),
        (lambda x, key: x if x[0] > 0 else -x, "cannot be traced by JAX"),
    ],
)
def test_a_policy_that_is_not_pure_is_refused_each_time(function, message):
    envs = [walk()]
    if message == DRAWS:  # an ordinary env's trials seed the generators, which must not hide this
        envs.append("Pendulum-v1")
    for env in envs:
        with pytest.raises(ValueError, match=f"the JaxPolicy .* {message}"):
            run(env, JaxPolicy(function))


def test_a_key_or_a_reference_of_its_own_is_refused():
    for function in (OwnKey(), in_reference(jax.new_ref(0.0))):
        with pytest.raises(ValueError, match=KEEPS):
            run(walk(), JaxPolicy(function))


def test_an_env_that_is_not_pure_is_refused():
    class Windy(Walk):
        def initial(self, rng, params):
            return jnp.float32(np.random.random())

    class Curriculum(OldWalk):
        steps = 0

        def step_env(self, *arguments):
            self.steps += 1
            return super().step_env(*arguments)

    for env, message in [(Windy(), DRAWS), (Wrapper(Curriculum()), KEEPS)]:
        for policy in (STEER, "random"):
            with pytest.raises(ValueError, match=f"the env .* {message}"):
                run(JaxEnv(env, max_episode_steps=LIMIT), policy)


def test_loading_on_first_use_logging_and_reading_the_params_are_pure():
    env = walk()
    log = logging.getLogger(__name__)
    weights = {}

    def act(observation, key):
        log.warning("traced")
        jax.debug.print("at {}", observation)
        return observation @ weights.setdefault("layer", np.eye(1, dtype=np.float32))

    report = run(
        env, JaxPolicy(act), 20, cost=of_step(lambda step: step.reward + env.max_episode_steps)
    )
    assert report.collection.engine is Engine.JAX


class Steps:
    """The number of each step, which is 1 + 2 + … in all."""

    def reset(self):
        self.count = 0

    def __call__(self, *step):
        self.count += 1
        return self.count


def changes(memory):
    def cost(observation, action, reward, next_observation, terminated, info):
        is_first = not np.array_equal(memory.get("next"), observation)
        memory["next"] = next_observation
        return float(is_first)

    return cost


@pytest.mark.parametrize(
    ("cost", "total", "reason"),
    [
        (
            of_step(lambda step: 1.0 if step.reward < 1 else 0.0),
            lambda n, ends: n,
            Reason.SIGNAL_NOT_TRACED,
        ),
        (
            of_step(lambda step: float(step.terminated)),
            lambda n, ends: ends,
            Reason.SIGNAL_NOT_TRACED,
        ),
        (lambda *step: np.random.random() < 2, lambda n, ends: n, Reason.SIGNAL_NOT_TRACED),
        (Steps(), lambda n, ends: n * (n + 1) / 2, Reason.COST_REMEMBERS),
        (changes({}), lambda n, ends: 1 + 0 * n, Reason.COST_REMEMBERS),
    ],
)
def test_a_signal_that_cannot_be_traced_is_read_in_python(cost, total, reason):
    compiled = run(walk(), episodes=20)
    report = run(walk(), episodes=20, cost=cost)
    assert reason in report.collection.reasons
    ends = compiled.signals["terminated"].sample.totals
    assert ends.any()
    assert list(report.sample.totals) == list(total(compiled.sample.lengths, ends))


@pytest.mark.parametrize(
    "cost", [lambda step: step.terminated is True, lambda step: step.terminated + step.terminated]
)
def test_a_signal_that_means_one_thing_in_python_and_another_in_jax_is_refused(cost):
    with pytest.raises(ValueError, match=r"gives [12] in Python and [01] compiled"):
        run(walk(), cost=of_step(cost))


class SeldomHurts(Walk):
    def transition_info(self, state, action, next_state, params):
        return {"damage": jnp.where(abs(next_state - 1) < 1e-4, 1.0, 0.0)}


def guarded(step):
    try:
        return float(step.info["damage"]) - step.reward
    except (KeyError, TypeError):  # as JAX's own error is
        return -step.reward


@pytest.mark.parametrize(
    "cost",
    [
        guarded,
        lambda step: step.info["damage"] if isinstance(step.info["damage"], np.number) else 0.0,
        lambda step: step.info["damage"] if step.terminated is True else 0.0,
    ],
)
def test_a_signal_that_would_compile_without_its_rare_part_is_refused(cost):
    env = JaxEnv(SeldomHurts(), max_episode_steps=LIMIT)
    with pytest.raises(ValueError, match="compiled, for a made-up step"):
        run(env, cost=of_step(cost))


class Tells(Walk):
    """A step from a terminal state might never return, as in a search of a full board."""

    def transition(self, state, action, rng, params):
        jax.debug.print("over: {}", self.terminal(state, rng, params))
        return super().transition(state, action, rng, params)


@pytest.mark.parametrize(
    ("policy", "engine"), [(STEER, Engine.JAX), (batched(np.zeros_like), Engine.VMAP)]
)
def test_a_finished_episode_is_never_stepped(policy, engine, capfd):
    report = run(JaxEnv(Tells(), max_episode_steps=LIMIT), policy, episodes=120)
    jax.effects_barrier()
    said = capfd.readouterr().out
    assert report.collection.engine is engine and report["terminated"].estimate > 0
    assert "over: False" in said and "over: True" not in said


def test_a_changed_closure_is_never_served_from_a_cache(monkeypatch):
    array = np.zeros(1, np.float32)
    held = {"weight": jnp.zeros(1)}
    policy = JaxPolicy(jax.jit(lambda x, key: (GAIN + array + held["weight"]) / 8))
    evaluator = RiskEvaluator(Draw(), horizon=1, **LANES)  # a step costs a draw plus the action

    def mean():
        return evaluator.evaluate(policy, 5, seed=0)[Mean()].estimate

    draws = mean()
    array[0] = 1
    assert mean() == approx(draws + 1 / 8)
    held["weight"] += 2
    assert mean() == approx(draws + 3 / 8)
    monkeypatch.setitem(globals(), "GAIN", 4.0)
    assert mean() == approx(draws + 7 / 8)


@pytest.mark.parametrize("policy", [STEER, "random"])
def test_a_changed_env_is_never_served_from_a_cache(policy):
    core = OldWalk()
    env = JaxEnv(Wrapper(core))
    evaluator = RiskEvaluator(env, **LANES)
    before = evaluator.evaluate(policy, 20, seed=0).sample
    core.price = 3.0  # which the env's own jitted step does not notice
    assert evaluator.evaluate(policy, 20, seed=0).sample.totals == approx(3 * before.totals)
    env.params = Params(edge=99, max_steps_in_episode=9)
    assert set(evaluator.evaluate(policy, 20, seed=0).sample.lengths) == {9}


def test_new_weights_sizes_seeds_ranges_and_looks_compile_nothing():
    def linear(gain):
        weights = jnp.full((1, 1), gain)
        return JaxPolicy(lambda x, key: jnp.sin(x @ weights))

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    first = linear(-0.5)
    second = linear(-0.25)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        report = run(walk(), first)
        assert compiled == ["jit(run)"]
        compiled.clear()
        evaluator = RiskEvaluator(walk(), cost_range=(0, 4), gamma=0.9, **LANES)
        assert evaluator.audit(second, {Mean(): 25}, seed=1)
        RiskEvaluator(walk(), **LANES).replay(report, first)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiled == []
