"""A certified run of a JAX env and policy, against a bare jitted loop and against EnvPool.

The env is Pendulum and the policy a 64×64 network. The bare loop is ``vmap`` over ``scan``, at the
best of several widths; it checks nothing and certifies nothing. Warm times leave compiling out on
both sides, though the certified one still traces the env and the policy. Cold times are of a first
run, compiling included.
"""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import loky
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from benchmarks.common import show, timed
from evaluators import RiskEvaluator, certify
from evaluators.jax import JaxEnv, JaxPolicy

STEPS = 200
EPISODES = 2**17
FEW = 2**13
ON_POOL = 2**13
WIDTHS = (256, 1024, 4096)
POOL_SIZE = 1024
ROUNDS = 2


class Pendulum(FuncEnv):
    observation_space = gym.spaces.Box(-8, 8, (3,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def initial(self, rng):
        angle, speed = jax.random.uniform(rng, (2,), minval=-1)
        return jnp.pi * angle, speed

    def transition(self, state, action, rng):
        angle, speed = state
        speed = jnp.clip(speed + 0.75 * jnp.sin(angle) + 0.15 * jnp.clip(action[0], -2, 2), -8, 8)
        return angle + 0.05 * speed, speed

    def observation(self, state, rng):
        angle, speed = state
        return jnp.array([jnp.cos(angle), jnp.sin(angle), speed])

    def reward(self, state, action, next_state, rng):
        angle, speed = state
        tilt = (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        return -(tilt**2 + 0.1 * speed**2 + 0.001 * jnp.clip(action[0], -2, 2) ** 2)

    def terminal(self, state, rng):
        return False


def network():
    rng = np.random.default_rng(0)
    layers = [
        (
            jnp.asarray(rng.normal(size=shape) / shape[0] ** 0.5),
            jnp.asarray(rng.normal(size=shape[1])),
        )
        for shape in [(3, 64), (64, 64), (64, 1)]
    ]

    def act(observation, key):
        for weights, bias in layers:
            observation = jnp.tanh(observation @ weights + bias)
        return 2 * observation

    return act


def bare_episode(env, act, key):
    def step(carry, key):
        state, total = carry
        policy_key, env_key = jax.random.split(key)
        action = act(env.observation(state, env_key), policy_key)
        following = env.transition(state, action, env_key)
        return (following, total + env.reward(state, action, following, env_key)), None

    first, rest = jax.random.split(key)
    return jax.lax.scan(step, (env.initial(first), 0.0), jax.random.split(rest, STEPS))[0][1]


def bare_gymnax_episode(env, params, act, key):
    def step(carry, key):
        observation, state, total = carry
        policy_key, env_key = jax.random.split(key)
        action = act(observation, policy_key)
        observation, state, reward, *_ = env.step(env_key, state, action, params)
        return (observation, state, total + reward), None

    first, rest = jax.random.split(key)
    return jax.lax.scan(step, (*env.reset(first, params), 0.0), jax.random.split(rest, STEPS))[0][2]


def bare_loop(episode, width):
    batch = jax.jit(lambda seed: jax.vmap(episode)(jax.random.split(jax.random.key(seed), width)))

    def loop(episodes, each=map):
        batches = each(lambda seed: np.asarray(batch(seed)), range(episodes // width))
        return np.concatenate(list(batches))

    return loop


def pool_loop(pool, act, episodes):
    for_all = jax.jit(jax.vmap(lambda observation: act(observation, None)))
    totals = np.zeros((episodes // POOL_SIZE, POOL_SIZE))
    for total in totals:
        observations, _ = pool.reset()
        for _ in range(STEPS):
            observations, rewards, *_ = pool.step(np.asarray(for_all(observations)))
            total += rewards
    return totals.ravel()


def rate(episodes, seconds):
    return f"{episodes * STEPS / seconds / 1e6:.2f}M steps/s"


def against_bare(name, env, episode, act):
    """Print the shares, and return the seconds of one warm certified episode."""
    evaluator = RiskEvaluator(env)
    policy = JaxPolicy(act)
    cold, _ = timed(lambda: evaluator.evaluate(policy, EPISODES, seed=0))
    loops = [bare_loop(episode, width) for width in WIDTHS]
    compiling = [timed(partial(loop, width))[0] for loop, width in zip(loops, WIDTHS, strict=True)]
    best = int(np.argmin([timed(partial(loop, FEW), ROUNDS)[0] for loop in loops]))
    for episodes in (FEW, EPISODES):
        bare, totals = timed(partial(loops[best], episodes), ROUNDS)
        ours, report = timed(partial(evaluator.evaluate, policy, episodes, seed=0), ROUNDS)
        assert abs(report.sample.totals.mean() + totals.mean()) < 8 * totals.std() / episodes**0.5
        note = f"{rate(episodes, ours)} against {rate(episodes, bare)}, {WIDTHS[best]} wide"
        target = 85 if episodes == EPISODES else None
        show(f"{name}, warm, {episodes:,} episodes", 100 * bare / ours, target, unit="%", note=note)
    with ThreadPoolExecutor(loky.cpu_count()) as threads:
        threaded = min(timed(partial(loop, EPISODES, threads.map))[0] for loop in loops)
    note = rate(EPISODES, threaded)
    show(
        "  against that loop on a thread for each core", 100 * threaded / ours, unit="%", note=note
    )
    bare_cold = compiling[best] + bare * (1 - WIDTHS[best] / EPISODES)
    note = f"{cold:.1f} s against {bare_cold:.1f} s; {cold - ours:.1f} s more than warm"
    show(f"{name}, cold, {EPISODES:,} episodes", 100 * bare_cold / cold, 85, unit="%", note=note)
    return ours / EPISODES


def against_pool(seconds_each, act):
    import envpool

    pool = envpool.make_gymnasium("Pendulum-v1", num_envs=POOL_SIZE)
    evaluator = RiskEvaluator(pool)
    peers = {
        "certified on EnvPool": lambda: evaluator.evaluate(JaxPolicy(act), ON_POOL, seed=0),
        "a bare loop on EnvPool": lambda: pool_loop(pool, act, ON_POOL),
    }
    for name, peer in peers.items():
        seconds, _ = timed(peer, ROUNDS)
        ratio = seconds / ON_POOL / seconds_each
        show(f"warm, against {name}", ratio, 10, note=rate(ON_POOL, seconds))


def main():
    print(f"  on {jax.devices()[0].device_kind}")
    certify(np.arange(1000.0))  # so that loading scipy is not counted as compiling
    jax.jit(jnp.sin)(1.0).block_until_ready()  # nor is starting XLA
    env = Pendulum()
    act = network()
    ours = JaxEnv(env, max_episode_steps=STEPS)
    seconds_each = against_bare("a FuncEnv", ours, partial(bare_episode, env, act), act)
    if importlib.util.find_spec("envpool"):
        against_pool(seconds_each, act)
    if importlib.util.find_spec("gymnax"):
        import gymnax

        env, params = gymnax.make("Pendulum-v1")
        episode = partial(bare_gymnax_episode, env, params, act)
        against_bare("gymnax", JaxEnv(env, params), episode, act)
