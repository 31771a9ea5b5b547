"""How much wind can a lander take, if it was trained in still air?

Pass the folder of an RL Zoo run on LunarLander, such as rl-trained-agents/ppo/LunarLander-v2_1.
"""

import sys

from evaluators import Event, Mean, Return, RiskEvaluator
from evaluators.sb3 import load_agent

evaluator = RiskEvaluator(
    "LunarLander-v3",
    env_kwargs={"enable_wind": True, "turbulence_power": 0.5},
    signals={"return": Return(Mean()), "crash": Event("reward <= -100", when="end", wanted=False)},
)
agent = load_agent(sys.argv[1])
sweep = evaluator.sweep(agent, {"wind_power": [1, 7, 13, 19]}, 400, limits={"crash": 0.05}, seed=0)
print(sweep)
sweep.plot().savefig("wind.png", dpi=130)
