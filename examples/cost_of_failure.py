"""Train PPO on FrozenLake and on CartPole, and certify the discounted cost of failure."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from evaluators import RiskEvaluator


def fell_in(observation, action, reward, next_observation, terminated, info):
    return terminated and reward == 0


# A failure at step t costs 0.99ᵗ. Both ranges are known, so neither needs declaring: FrozenLake's
# comes from its table, and a termination is paid once.
for env_id, cost in (("FrozenLake-v1", fell_in), ("CartPole-v1", "termination")):
    model = PPO("MlpPolicy", make_vec_env(env_id, 16), n_steps=64, batch_size=256, seed=0)
    model.learn(20_000)
    evaluator = RiskEvaluator(env_id, gamma=0.99, cost=cost)
    print(evaluator.evaluate(model, episodes=2000, seed=0), end="\n\n")
