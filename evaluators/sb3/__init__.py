"""Stable-Baselines3: certified risk during training, and saved agents as they were deployed.

At each evaluation, `callbacks.RiskCallback` freezes the model (`training`), certifies it, and ranks
the report (`objective`). The resulting `evaluation.Evaluation` goes to the `history`, the logger
and the console (`output`), and to disk if it is the best so far (`best_model`).

`loading.load_agent` opens a saved agent, with the readers in `saved/`.
"""

from importlib.util import find_spec

if find_spec("stable_baselines3") is None:
    raise ImportError(
        "saved agents and callbacks need Stable-Baselines3; install mcp-gym with the [sb3] extra"
    )

from evaluators.policies.sb3.agent import Agent
from evaluators.sb3.callbacks import RiskCallback, StopTrainingOnCertifiedRisk
from evaluators.sb3.curves import plot_history
from evaluators.sb3.history import load_history
from evaluators.sb3.loading import load_agent

__all__ = [
    "Agent",
    "RiskCallback",
    "StopTrainingOnCertifiedRisk",
    "load_agent",
    "load_history",
    "plot_history",
]
