"""What the name of a column says about it.

A wrong guess at the sign would certify the best episodes in place of the worst, so a name has a
sign only when all of it is understood.
"""

import re

FLAGS = ("terminated", "truncated", "done")
# Spellings of each role with case, spaces and punctuation removed. The first beats the others.
_ROLES = {
    "episode": "episode episodes ep episodeid episodeindex episodeidx episodenumber episodeno "
    "episodenum epid trajectory trajectoryid",
    "step": "step t timestep stepid stepindex stepidx stepnumber stepno episodestep",
    "terminated": "terminated terminal terminals termination terminations isterminal isterminated",
    "truncated": "truncated truncation truncations timeout timeouts istruncated timelimittruncated",
    "done": "done dones isdone",
    "length": "length l lengths steps eplen eplength eplengths episodelength",
    "checkpoint": "checkpoint checkpoints ckpt checkpointid checkpointstep policy policyid model",
}
COSTS = {"cost", "costs", "penalty", "penalties"}
REWARDS = {"reward", "rewards", "rew", "return", "returns"}
_UNSIGNED = {"total", "totals", "sum", "value", "values"}
_SUMMED = {"total", "totals", "sum", "episode", "episodic", "ep", "cumulative", "discounted"}
_QUALIFIERS = _SUMMED | {"step", "per", "undiscounted"}

_WORKERS = {"worker", "env", "rank"}
_GROUPS = _WORKERS | {
    *("policy", "agent", "algorithm", "algo", "alg", "method", "model", "controller", "baseline"),
    *("checkpoint", "ckpt", "epoch", "iteration", "iter", "generation", "version"),
    *("run", "seed", "trial", "experiment", "exp", "sweep", "fold", "replicate", "repetition"),
    *("variant", "config", "configuration", "condition", "group", "name", "label", "tag"),
    *("environment", "task", "split", "phase"),
}
_GROUP_QUALIFIERS = {
    *("id", "index", "idx", "no", "num", "number", "type", "path", "file", "step", "rl"),
    *("train", "training", "eval", "test", "random", "rng", "reset", "episode"),
}
_TRAINING_CLOCKS = {"timesteps", "totaltimesteps", "numtimesteps", "globalstep", "trainingstep"}
_ALGORITHMS = {
    *("a2c", "a3c", "ars", "cpo", "cql", "crossq", "ddpg", "ddqn", "dqn", "iqn", "ppo", "qrdqn"),
    *("reinforce", "sac", "sarsa", "td3", "tqc", "trpo"),
}
#: A chart exported from W&B has these beside each metric: its extremes over the runs averaged.
WANDB_EXTREMES = ("__MIN", "__MAX")

_INDEX = re.compile(r"\s*|#|unnamed: \d+|index|level_0|__index_level_\d+__", re.IGNORECASE)
_BRACKETS = re.compile(r"(?<=\w)\s*[(\[][^()\[\]]{0,20}[)\]]\s*$")
_NOT_A_UNIT = re.compile(r"neg|minus|flip|invers|better|worse|-1|mean|avg|average|std", re.I)
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})")
# Loggers file a metric under a section, as in eval/return.
_SECTION = re.compile(
    r"^(eval|evaluation|test|train|rollout|charts|metrics|env|time)/", re.IGNORECASE
)


def words(name: str) -> list[str]:
    """The words of a name, in lower case and without a unit in brackets."""
    brackets = _BRACKETS.search(name)
    if brackets and not _NOT_A_UNIT.search(brackets.group()):
        name = name[: brackets.start()]
    return re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", name).lower())


def key(name: str) -> str:
    return "".join(words(name))


def role(name: str) -> str | None:
    spelled = key(name)
    return next((role for role, spellings in _ROLES.items() if spelled in spellings.split()), None)


def kind(name: str) -> str | None:
    """Whether this is plainly the name of a ``"cost"`` or of a ``"reward"``."""
    stem = set(words(_SECTION.sub("", name.strip()))) - _QUALIFIERS
    if not stem or name.strip().startswith(("-", "\u2212")):
        return None
    if stem <= COSTS:
        return "cost"
    if stem <= REWARDS or stem == {"r"}:
        return "reward"
    return None


def is_unsigned(name: str) -> bool:
    """Whether this is no name, or one such as "total" that suits a cost and a reward alike."""
    if not words(name):  # a lone "-" or "?" stands for a missing value
        return not name
    return name == "0" or set(words(name)) <= _UNSIGNED | _QUALIFIERS


def is_summed(name: str) -> bool:
    """Whether this is named like the total of an episode, and not like one step's share."""
    return bool(set(words(name)) & {*_SUMMED, "return", "returns"})


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def is_group(name: str) -> bool:
    """Whether a column of this name tells policies, runs, seeds or environments apart."""
    stem = _group_stem(name)
    return role(name) == "checkpoint" or (bool(stem) and stem <= _GROUPS)


def is_worker(name: str) -> bool:
    stem = _group_stem(name)
    return bool(stem) and stem <= _WORKERS


def is_reset_seed(name: str) -> bool:
    """Whether this could be the seed that an episode was reset with."""
    is_training = bool({"train", "training"} & set(words(name)))
    return _group_stem(name) - {"env"} == {"seed"} and not is_training


def is_training_clock(name: str) -> bool:
    return key(_SECTION.sub("", name)) in _TRAINING_CLOCKS


def has_algorithm(text: str) -> bool:
    return bool(_ALGORITHMS & set(words(text)))


def is_value(name: str, cost: str | None) -> bool:
    """Whether a cell looks like the name of a column of values, given the user's ``cost=``."""
    if not key(name):
        return False
    is_asked = cost is not None and key(name) == key(cost.removeprefix("reward:"))
    return is_asked or kind(name) is not None or key(name) in _UNSIGNED


def _group_stem(name: str) -> set[str]:
    spelled_together = {f"{group}id": group for group in _GROUPS}
    stem = {spelled_together.get(word, word.removesuffix("s")) for word in words(name)}
    return stem - _GROUP_QUALIFIERS
