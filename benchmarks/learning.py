"""PPO on the control problems: its time, and its exact mean cost against the best possible."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.common import mean_optimal, show, timed
from evaluators import RiskEvaluator

SETTINGS = {"n_steps": 512, "batch_size": 1024, "n_epochs": 4, "gae_lambda": 0.5}


def main():
    for env_id in ("MCP-MachineReplacement-v0", "MCP-Inventory-v0", "MCP-Commute-v0"):
        evaluator = RiskEvaluator(env_id)
        best = evaluator.exact(mean_optimal(evaluator.bench.process, 0.99))["mean"].estimate
        times, means = [], []
        for seed in range(3):
            env = VecNormalize(make_vec_env(env_id, 16), norm_obs=False, clip_reward=1e6)
            model = PPO("MlpPolicy", env, learning_rate=1e-3, ent_coef=0.01, seed=seed, **SETTINGS)
            times.append(timed(lambda model=model: model.learn(400_000))[0])
            means.append(evaluator.exact(model)["mean"].estimate)
        note = f"means {', '.join(f'{mean:.4g}' for mean in means)}; best {best:.4g}"
        show(env_id, max(times), at_most=60, unit=" s", note=note)
