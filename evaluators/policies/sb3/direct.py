"""A stock feed-forward network's deterministic actions, without the cost of ``predict``.

``predict`` spends most of its time on modes, conversions and a distribution. This does its
arithmetic alone, by the same operations, and is used only once it is seen to give the same bits.

For many episodes at once, the hidden layers take numpy's tanh, which is ten times as quick. It may
differ in the last bit, and then goes into a sum, whose order and rounding differ in a batch anyway.
A last tanh is always torch's: numpy's reaches 1 at 10 and torch's at 9.01, so it would change how
often an action is exactly at its limit.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from mcp_gym.aliases import Array

#: The sizes of made-up observations, so that some actions saturate and some do not.
_PROBE_SCALES = np.geomspace(0.01, 100, 32)
#: Logits that are further apart than this never round to the same probability.
_LOGIT_TIE = 1e-5

_Layer = Callable[[Tensor], Tensor]


class DirectNetwork:
    """The layers between a flat observation and the deterministic action."""

    def __init__(
        self, network: BasePolicy, modules: list[nn.Module], space: Box | Discrete
    ) -> None:
        self._network = network
        self._space = space
        self._is_discrete = isinstance(space, Discrete)
        self._exact = [layer for module in modules for layer in _layers(module)]
        *hidden, last = self._exact
        self._quick = [_numpy_tanh if layer is torch.tanh_ else layer for layer in hidden] + [last]

    @classmethod
    def of(cls, network: BasePolicy) -> "DirectNetwork | None":
        """The shortcut for a network whose parts are all stock, if it has one.

        Call it in the mode in which the network acts.
        """
        observations = network.observation_space
        actions = network.action_space
        is_flat = isinstance(observations, Box) and len(observations.shape) == 1
        if not is_flat or not isinstance(actions, Box | Discrete) or network.device.type != "cpu":
            return None
        extractor, modules = _path_to_action(network)
        if type(extractor) is not FlattenExtractor:
            return None
        direct = cls(network, modules, actions)
        return direct if direct._agrees_with_predict(extractor.features_dim) else None

    def __call__(self, batch: Array, *, exact: bool) -> Array | None:
        """An action for each row, or None to leave the batch to ``predict``.

        With ``exact``, the actions are those of ``predict`` to the bit.
        """
        outputs = _outputs(self._exact if exact else self._quick, batch)
        if math.isnan(np.add.reduce(outputs, axis=None)):  # quicker than isnan(outputs).any()
            return None
        if exact and self._is_discrete and _has_near_tie(outputs):
            return None  # predict compares probabilities, which may be equal where logits are not
        return self._actions(outputs)

    def _actions(self, outputs: Array) -> Array:
        space = self._space
        if isinstance(space, Discrete):
            return np.asarray(outputs.argmax(axis=1))
        if self._network.squash_output:
            return self._network.unscale_action(outputs)
        return np.asarray(np.minimum(np.maximum(outputs, space.low), space.high))

    def _agrees_with_predict(self, observation_size: int) -> bool:
        """Whether it gives the same bits, which it would not if SB3 were patched or changed."""
        draws = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), observation_size))
        batch = (draws * _PROBE_SCALES[:, np.newaxis]).astype(np.float32)
        try:
            ours = self._actions(_outputs(self._exact, batch))
            theirs, _ = self._network.predict(batch, deterministic=True)
        except Exception:  # if `predict` is at fault, it raises again in an episode
            return False
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def _path_to_action(network: BasePolicy) -> tuple[nn.Module | None, list[nn.Module]]:
    """A known network's features extractor, and the modules from there to its action."""
    # By its very class, since a subclass may act in another way.
    if type(network) is ActorCriticPolicy:
        modules: list[nn.Module] = [network.mlp_extractor.policy_net, network.action_net]
        if network.squash_output:
            modules.append(nn.Tanh())
        return network.pi_features_extractor, modules
    if type(network) is DQNPolicy:
        return network.q_net.features_extractor, [network.q_net.q_net]
    if type(network) is SACPolicy:
        actor = network.actor
        return actor.features_extractor, [actor.latent_pi, actor.mu, nn.Tanh()]
    if type(network) is TD3Policy:
        return network.actor.features_extractor, [network.actor.mu]
    return None, []


def _layers(module: nn.Module) -> Iterator[_Layer]:
    """The usual layers as plain functions, which take half the time of a module's call."""
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    elif type(module) is nn.Linear and module.bias is not None:
        bias = module.bias.detach()
        weights = module.weight.detach().t()
        yield lambda values: torch.addmm(bias, values, weights)
    elif type(module) is nn.Tanh:
        yield torch.tanh_
    elif type(module) is nn.ReLU:
        yield torch.relu_
    else:
        yield module


def _outputs(layers: list[_Layer], batch: Array) -> Array:
    values = torch.from_numpy(batch.astype(np.float32))  # a copy, which layers may overwrite
    for layer in layers:
        values = layer(values)
    return values.numpy()


def _has_near_tie(logits: Array) -> bool:
    for row in logits.tolist():  # there is usually one, for which Python is quicker than numpy
        row.sort(reverse=True)
        if len(row) > 1 and row[0] - row[1] < _LOGIT_TIE:
            return True
    return False


def _numpy_tanh(values: Tensor) -> Tensor:
    array = values.numpy()  # which shares its memory
    np.tanh(array, out=array)
    return values
