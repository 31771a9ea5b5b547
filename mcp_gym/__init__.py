"""Markov cost processes (MCPs) as Gymnasium environments. Importing this registers them.

An MCP is a Markov chain that pays a cost at each step. It is what a decision process becomes once
its policy is fixed. The discounted cost of an episode,

    G = c₀ + γ·c₁ + γ²·c₂ + …,

is a random variable, and the risk of the policy is a function of its law. This package makes the
episodes, and the package `evaluators` bounds the risk. To read it, start from:

- `processes`: finite processes, as tables of outcomes that `sampling` draws from.
- `envs`: a process as a Gymnasium env, and the registered examples.
- `resets` and `chain`: when to abandon an episode and start another.
- `remainders`: what an abandoned episode could still have paid.
- `exact` and `moments`: the law of G and its first two moments, computed without sampling.
"""

from mcp_gym.chain import ResettedChain
from mcp_gym.envs.base import ProcessEnv, ProcessVectorEnv
from mcp_gym.outcomes import CostLaw
from mcp_gym.processes import CostProcess, DecisionProcess
from mcp_gym.resets import FixedHorizon, Geometric, History

__all__ = [
    "CostLaw",
    "CostProcess",
    "DecisionProcess",
    "FixedHorizon",
    "Geometric",
    "History",
    "ProcessEnv",
    "ProcessVectorEnv",
    "ResettedChain",
]
