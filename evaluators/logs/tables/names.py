"""What the name of a column says about it.

A name may give a column a *role* in the table's structure, such as the episode or the step; a
*sign*, as costs or rewards; or make it a *group* column, which tells policies or runs apart.

A wrong guess at the sign would certify the best episodes in place of the worst, so a name has a
sign only when all of it is understood.
"""

import re

#: The roles of the columns that mark an episode's last step.
FLAGS = ("terminated", "truncated", "done")
#: The normalized spellings of each role. Where a table has several, the role's own name is taken.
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
_ROLE_OF = {spelling: role for role, spellings in _ROLES.items() for spelling in spellings.split()}

COST_WORDS = {"cost", "costs", "penalty", "penalties"}
REWARD_WORDS = {"reward", "rewards", "rew", "return", "returns"}
_UNSIGNED_WORDS = {"total", "totals", "sum", "value", "values"}
_SUM_WORDS = {"total", "totals", "sum", "episode", "episodic", "ep", "cumulative", "discounted"}
#: Words that leave the sign of a name as it is.
_NEUTRAL_WORDS = _SUM_WORDS | {"step", "per", "undiscounted"}

#: Words that suggest an episode's total, final or so far, and not one step's share of it.
_TOTAL_WORDS = _SUM_WORDS | {"return", "returns", "running", "accumulated", "cum", "cumsum"}
#: As in ``cost="last:COLUMN"``: an episode's total is the sum of its steps' values, or the last.
AGGREGATES = ("sum", "last")

_WORKER_WORDS = {"worker", "env", "rank"}
_GROUP_WORDS = _WORKER_WORDS | {
    *("policy", "agent", "algorithm", "algo", "alg", "method", "model", "controller", "baseline"),
    *("checkpoint", "ckpt", "epoch", "iteration", "iter", "generation", "version"),
    *("run", "seed", "trial", "experiment", "exp", "sweep", "fold", "replicate", "repetition"),
    *("variant", "config", "configuration", "condition", "group", "name", "label", "tag"),
    *("environment", "task", "split", "phase"),
}
_GROUP_OF_ID = {f"{word}id": word for word in _GROUP_WORDS}  # as in runid
#: Words that may accompany a group's, as in ``run_id`` or ``random_seed``.
_GROUP_QUALIFIERS = {
    *("id", "index", "idx", "no", "num", "number", "type", "path", "file", "step", "rl"),
    *("train", "training", "eval", "test", "random", "rng", "reset", "episode"),
}
_TRAINING_CLOCKS = {"timesteps", "totaltimesteps", "numtimesteps", "globalstep", "trainingstep"}
#: Logged only while a policy learns. A bare "loss" is not among them, since it may be money.
_TRAINING_STATE = {
    *("epsilon", "explorationrate", "learningrate", "lr"),
    *("trainloss", "policyloss", "valueloss", "actorloss", "criticloss", "qloss", "tdloss"),
}
_ALGORITHMS = {
    *("a2c", "a3c", "ars", "cpo", "cql", "crossq", "ddpg", "ddqn", "dqn", "iqn", "ppo", "qrdqn"),
    *("reinforce", "sac", "sarsa", "td3", "tqc", "trpo"),
}
#: A chart exported from W&B has these beside each metric: its extremes over the runs averaged.
WANDB_MIN = "__MIN"
WANDB_MAX = "__MAX"

#: What pandas, Parquet and spreadsheets call a column that only numbers the rows.
_INDEX = re.compile(r"\s*|#|unnamed: \d+|index|level_0|__index_level_\d+__", re.IGNORECASE)
#: Brackets that end a name hold a unit, as in "Cost (EUR)", unless they change its sense.
_BRACKETS = re.compile(r"(?<=\w)\s*[(\[][^()\[\]]{0,20}[)\]]\s*$")
_NOT_A_UNIT = re.compile(r"neg|minus|flip|invers|better|worse|-1|mean|avg|average|std", re.I)
_COST_PREFIXES = re.compile(rf"^(reward:)?(({'|'.join(AGGREGATES)}):)?")
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})")
#: Loggers file a metric under a section, as in ``eval/return``.
_SECTION = re.compile(r"^(eval|evaluation|test|train|rollout|charts|metrics|env|time)/", re.I)


def words(name: str) -> list[str]:
    """The words of a name, in lower case and without a unit in brackets."""
    brackets = _BRACKETS.search(name)
    if brackets and not _NOT_A_UNIT.search(brackets.group()):
        name = name[: brackets.start()]
    spaced = _CAMEL_CASE_BREAK.sub(" ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def normalized(name: str) -> str:
    """A name without its case, spaces, punctuation and unit, so that spellings can be compared."""
    return "".join(words(name))


def role(name: str) -> str | None:
    """The part that a column of this name plays in a table's structure, if any."""
    return _ROLE_OF.get(normalized(name))


def sign(name: str) -> str | None:
    """``"cost"`` or ``"reward"`` if this is plainly the name of one, and otherwise None."""
    name = name.strip()
    is_negated = name.startswith(("-", "\u2212"))
    telling = set(words(_SECTION.sub("", name))) - _NEUTRAL_WORDS
    if is_negated or not telling:
        return None
    if telling <= COST_WORDS:
        return "cost"
    if telling <= REWARD_WORDS or telling == {"r"}:
        return "reward"
    return None


def is_unsigned(name: str) -> bool:
    """Whether this is no name, or one such as "total" that suits a cost and a reward alike."""
    if name in ("", "0"):  # pandas calls an unnamed column 0
        return True
    its_words = set(words(name))
    if not its_words:  # a lone "-" or "?" stands for a missing value
        return False
    return its_words <= _UNSIGNED_WORDS | _NEUTRAL_WORDS


def is_value(name: str, cost: str | None) -> bool:
    """Whether this looks like the name of the column of values, given the user's ``cost=``."""
    spelling = normalized(name)
    if not spelling:
        return False
    is_asked_for = cost is not None and spelling == normalized(_COST_PREFIXES.sub("", cost))
    return is_asked_for or sign(name) is not None or spelling in _UNSIGNED_WORDS


def is_total(name: str) -> bool:
    """Whether this is named like the total of an episode, and not like one step's share."""
    return any(word in _TOTAL_WORDS for word in words(name))


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def is_group(name: str) -> bool:
    """Whether a column of this name tells policies, runs, seeds or environments apart."""
    if role(name) == "checkpoint":
        return True
    telling = _group_words(name)
    return bool(telling) and telling <= _GROUP_WORDS


def is_worker(name: str) -> bool:
    """Whether a column of this name could number parallel copies of one environment."""
    telling = _group_words(name)
    return bool(telling) and telling <= _WORKER_WORDS


def is_reset_seed(name: str) -> bool:
    """Whether this could be the seed that an episode was reset with."""
    if any(word in ("train", "training") for word in words(name)):
        return False
    return _group_words(name) - {"env"} == {"seed"}


def is_training_clock(name: str) -> bool:
    """Whether a column of this name counts the steps of training."""
    return normalized(_SECTION.sub("", name)) in _TRAINING_CLOCKS


def is_training_state(name: str) -> bool:
    """Whether a column of this name changes only while a policy is trained."""
    return normalized(_SECTION.sub("", name)) in _TRAINING_STATE


def mentions_algorithm(text: str) -> bool:
    return any(word in _ALGORITHMS for word in words(text))


def _group_words(name: str) -> set[str]:
    """The words of a name in the singular, without those that only qualify a group."""
    singular = {_GROUP_OF_ID.get(word, word.removesuffix("s")) for word in words(name)}
    return singular - _GROUP_QUALIFIERS
