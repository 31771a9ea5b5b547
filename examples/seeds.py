"""Which algorithm balances a pole more safely after a short training, over five seeds each?"""

from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env

from evaluators import CVaR, Mean, RiskEvaluator, Runs

ENV = "CartPole-v1"
SEEDS = range(5)
STEPS = 8192


def trained(algorithm, seed, **options):
    model = algorithm("MlpPolicy", make_vec_env(ENV, 16), seed=seed, **options)
    return model.learn(STEPS)


entrants = {
    "PPO": Runs(trained(PPO, seed, n_steps=64, batch_size=256) for seed in SEEDS),
    "A2C": Runs(trained(A2C, seed) for seed in SEEDS),
}
comparison = RiskEvaluator(ENV, [Mean(), CVaR(0.95)]).compare(entrants, episodes=5000, seed=0)
print(comparison)
comparison.to_frame().to_csv("seeds.csv", index=False)
comparison.plot().savefig("seeds.png", dpi=130)
