"""Transitions a second, certificate included, against SB3 and QuantEcon.

Every setting is the default, and any workers start cold. Needs ``quantecon``. Set ZOO to a folder
of RL Zoo agents to use those; otherwise small agents are trained first.
With ``envpool`` installed, that is timed too.
"""

import importlib.util
import os
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import quantecon
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.common import show, timed
from evaluators import RiskEvaluator
from evaluators.collect.workers.pool import POOL
from evaluators.sb3 import RiskCallback, load_agent

#: The episodes of a long run, and the target for it.
SIZES = {
    "CartPole-v1": (10_000, 15),
    "FrozenLake8x8-v1": (1_000_000, 1000),
    "Pendulum-v1": (10_000, 2),
    "MountainCar-v0": (10_000, 2),
}


def ppo(env_id, steps=30_000):
    """A PPO model. The peer and we both run it on raw observations."""
    model = PPO("MlpPolicy", make_vec_env(env_id, 8), n_steps=256, seed=0)
    run = Path(os.environ.get("ZOO", "zoo")) / f"ppo/{env_id}_1"
    if run.exists() and not (agent := load_agent(run)).stages:
        model.policy = agent.policy
        return model
    return model.learn(steps)


def peer_rate(model, env_id):
    """The steps a second of ``evaluate_policy`` at its best number of envs, with no Monitor."""
    rates = {}
    for copies in (16, 64, 256, 1024):
        env = DummyVecEnv([lambda: gym.make(env_id)] * copies)
        stepped = [0]
        step = env.step_wait

        def counted(stepped=stepped, step=step, copies=copies):
            stepped[0] += copies  # idle copies count too, in the peer's favour
            return step()

        env.step_wait = counted
        seconds, _ = timed(
            lambda env=env: evaluate_policy(model, env, max(env.num_envs, 64), warn=False)
        )
        rates[copies] = stepped[0] / seconds
    return max(rates.values())


def our_rate(evaluator, policy, episodes, repeats=3):
    def from_cold():
        POOL.kill()
        return timed(lambda: evaluator.evaluate(policy, episodes, seed=0))

    seconds, report = min((from_cold() for _ in range(repeats)), key=lambda run: run[0])
    return report.transitions / seconds


def against_sb3(env_ids=SIZES):
    for env_id in env_ids:
        many, target = SIZES[env_id]
        model = ppo(env_id)
        theirs = peer_rate(model, env_id)
        for episodes, repeats in ((1000, 3), (many, 2)):
            ours = our_rate(RiskEvaluator(env_id), model, episodes, repeats)
            note = f"{ours:,.0f} against {theirs:,.0f} a second"
            goal = target if episodes == many else None
            show(f"PPO on {env_id}, {episodes:,} episodes", ours / theirs, at_least=goal, note=note)
        if env_id == "CartPole-v1":
            callbacks(model)
        if env_id == "Pendulum-v1" and importlib.util.find_spec("envpool"):
            import envpool

            pool = envpool.make_gymnasium(env_id, num_envs=250, seed=0)
            ours = our_rate(RiskEvaluator(pool), model, 2000)
            show("PPO on EnvPool's Pendulum", ours / theirs, note=f"{ours:,.0f} a second")


def callbacks(model):
    model.set_logger(configure(None, []))
    seconds = []
    for callback in (
        RiskCallback("CartPole-v1", eval_freq=1, verbose=0),
        EvalCallback(make_vec_env("CartPole-v1", 1), n_eval_episodes=10, eval_freq=1, verbose=0),
    ):
        callback.init_callback(model)
        callback.on_training_start({}, {})
        seconds.append(timed(callback.on_step, repeats=3)[0])
    note = f"{seconds[0]:.2f} s against {seconds[1]:.2f} s"
    show(
        "RiskCallback's 1,000 episodes / EvalCallback's 10",
        seconds[0] / seconds[1],
        at_most=1,
        note=note,
    )


def against_quantecon():
    rng = np.random.default_rng(0)
    for states in (2, 64, 1000):
        matrix = rng.dirichlet(np.ones(states), states)
        chain = quantecon.MarkovChain(matrix)
        seconds, _ = timed(
            lambda chain=chain: chain.simulate(1000, init=0, num_reps=10_000), repeats=3
        )
        kwargs = {"transitions": matrix, "costs": rng.random(states)}
        ours = our_rate(RiskEvaluator("MCP-Finite-v0", env_kwargs=kwargs), None, 100_000)
        note = f"{ours:,.0f} against {1e7 / seconds:,.0f} a second"
        show(f"dense chain of {states:,} states", ours * seconds / 1e7, at_least=5, note=note)


def main():
    warnings.simplefilter("ignore")
    against_quantecon()
    against_sb3()
