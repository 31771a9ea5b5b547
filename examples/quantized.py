"""Is an agent with 8-bit weights no worse than the original?

Pass the folder of an RL Zoo run on Pendulum, such as rl-trained-agents/ppo/Pendulum-v1_1.
"""

import sys

import torch

from evaluators import CVaR, Mean, RiskEvaluator
from evaluators.sb3 import load_agent

original = load_agent(sys.argv[1])
small = load_agent(sys.argv[1])
with torch.no_grad():
    for weights in small.policy.parameters():
        step = weights.abs().max() / 127
        weights.copy_((weights / step).round() * step)

# A return under -600 is a plain failure, and it hardly matters how far under.
evaluator = RiskEvaluator("Pendulum-v1", [Mean(), CVaR(0.95)], floor=-600)
audit = evaluator.no_worse(small, original, margins={Mean(): 2, CVaR(0.95): 20}, seed=0)
print(audit)
audit.report.plot().savefig("quantized.png", dpi=130)
sys.exit(0 if audit else 1)
