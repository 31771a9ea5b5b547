"""Markov cost processes (MCPs) as Gymnasium environments. Importing this registers them."""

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
