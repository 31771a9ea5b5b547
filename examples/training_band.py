"""Train on the commute problem, and draw the certified band around each checkpoint's exact CVaR.

PPO minimises the mean, so it learns the fast road, and its CVaR gets worse as it does.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from evaluators import CVaR, RiskEvaluator
from evaluators.sb3 import RiskCallback

TAIL = CVaR(0.95)
evaluator = RiskEvaluator("MCP-Commute-v0", TAIL)
truths = []


class Exact(BaseCallback):
    def _on_step(self):
        truths.append(evaluator.exact(self.model, deterministic=False)[TAIL])
        return True


callback = RiskCallback(
    evaluator,
    eval_freq=128,
    n_eval_episodes=20_000,
    deterministic=False,
    callback_after_eval=Exact(),
)
env = make_vec_env("MCP-Commute-v0", 8)
PPO("MlpPolicy", env, n_steps=128, batch_size=256, n_epochs=4, seed=0).learn(20_000, callback)

figure = callback.plot()
axes = figure.axes[0]
exact = [truth.estimate for truth in truths]
axes.plot(callback.history["timesteps"], exact, "x", color="crimson", label="exact")
axes.legend(frameon=False)
figure.savefig("training_band.png", dpi=130)

pairs = zip(callback.reports, truths, strict=True)
inside = sum(r[TAIL].low <= truth.low and truth.high <= r[TAIL].high for r, truth in pairs)
print(f"The exact CVaR is inside the band at {inside} of {len(truths)} checkpoints.")
