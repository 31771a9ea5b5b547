"""Minari datasets, read from this machine only."""

import importlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.batches import as_rows
from evaluators.data.sample import CostSample
from evaluators.logs import limits
from evaluators.logs.episodes.steps import Steps
from evaluators.logs.loops import count_steps
from evaluators.logs.off_policy import ColumnNames
from evaluators.logs.options import Options
from evaluators.logs.samples.steps import StepSampler, StepValues
from evaluators.logs.samples.weighing import weigh
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

_SUBSET = (
    "Only {:,} of the dataset's {:,} episodes were given, chosen without regard to what happened "
    "in them (taken on trust)."
)
_INTERRUPTED = (
    "{:,} episodes are marked as truncated {}. Minari marks an interrupted episode so, and they "
    "are not taken to be whole. If the environment ended them after N steps, pass horizon=N "
    "(--horizon)."
)


def load_dataset(path: Path) -> "MinariDataset":
    """Open a dataset by its folder or its local id, without running anything that it names."""
    folder = _data_folder(path if path.is_dir() else _folder_of_id(path))
    with _reading(str(path)):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        has_spaces = "observation_space" in metadata and "action_space" in metadata
    if not has_spaces:
        raise ValueError(
            f"{path} does not record its spaces, so Minari would run the code of the environment "
            "that it names; if you trust it, open it with minari.load_dataset and pass the result"
        )
    minari = _import_minari(path)
    with _reading(str(path)):
        return minari.MinariDataset(folder)


def read_dataset(dataset: "MinariDataset", options: Options) -> list[CostSample]:
    """A sample of the dataset's episodes for each of the options' quantities."""
    source = f"the dataset {dataset.id}"
    costs = [quantity.cost or "reward" for quantity in options.quantities]
    _check_options(source, dataset, costs, options)
    assumptions = []
    if len(dataset) < dataset.storage.total_episodes:
        assumptions.append(_SUBSET.format(len(dataset), dataset.storage.total_episodes))

    contents = _read_contents(source, dataset, costs)
    time_limit = getattr(dataset.env_spec, "max_episode_steps", None) or math.inf
    interrupted = contents.truncated & ~contents.terminated & (contents.steps.lengths < time_limit)
    if interrupted.any() and options.horizon == "episode":
        assumptions.append(_describe_interruptions(interrupted, time_limit))
    steps = contents.steps.with_endings(
        terminated=contents.terminated, truncated=contents.truncated & ~interrupted
    )

    weighing = weigh(steps, _DatasetFields(source, dataset), options)
    sampler = StepSampler(steps, options, assumptions, weighing)
    return [
        sampler.sample(quantity, StepValues(contents.values[cost], _noun(cost), cost == "reward"))
        for quantity, cost in zip(options.quantities, costs, strict=True)
    ]


def _check_options(
    source: str, dataset: "MinariDataset", costs: list[str], options: Options
) -> None:
    for cost in costs:
        if cost not in ("reward", "termination") and not cost.startswith("info:"):
            raise ValueError(
                f"cost must be 'reward', 'termination' or 'info:KEY' for {source}, "
                f"got {cost!r} (--cost)"
            )
    options.require_no_checkpoint(source)
    options.require_no_table_options(source, rows="steps")
    if dataset.storage.metadata.get("combined_datasets"):
        options.require_fixed_policy(f"{source} combines others, perhaps of different policies")
    if not len(dataset):
        raise ValueError(f"{source} has no episodes; log at least one")
    limits.check_size(source, dataset.total_steps, limits.MAX_ROWS, "steps")


def _describe_interruptions(interrupted: Bools, time_limit: float) -> str:
    if time_limit == math.inf:
        when = "though the dataset records no time limit"
    else:
        when = f"before the time limit of {time_limit} steps"
    return _INTERRUPTED.format(np.count_nonzero(interrupted), when)


def _noun(cost: str) -> str:
    """What a report calls the values."""
    if cost == "reward":
        return "negated reward"
    if cost == "termination":
        return "termination"
    return f"value of info[{cost.removeprefix('info:')!r}]"


class _Contents(NamedTuple):
    """A dataset's steps, their values for each cost, and how each episode is marked."""

    steps: Steps
    values: dict[str, Floats]
    terminated: Bools
    truncated: Bools


def _read_contents(source: str, dataset: "MinariDataset", costs: list[str]) -> _Contents:
    parts: dict[str, list[Floats]] = {cost: [] for cost in costs}
    lengths = []
    terminated = []
    truncated = []
    for name, episode in _episodes(source, dataset):
        _check_ending(name, episode)
        lengths.append(len(episode.terminations))
        terminated.append(bool(episode.terminations[-1]))
        truncated.append(bool(episode.truncations[-1]))
        for cost, values in parts.items():
            values.append(_step_values(name, episode, cost))

    episodes = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    ages, _ = count_steps(episodes, len(lengths))

    def where(row: int) -> str:
        return f"{source}, episode {dataset.episode_indices[episodes[row]]}, step {ages[row]}"

    return _Contents(
        steps=Steps(episodes, ages, np.array(lengths), where),
        values={cost: np.concatenate(values) for cost, values in parts.items()},
        terminated=np.array(terminated),
        truncated=np.array(truncated),
    )


def _check_ending(name: str, episode: "EpisodeData") -> None:
    has_ended = np.logical_or(episode.terminations, episode.truncations)
    if not has_ended.size:
        raise ValueError(f"{name} has no steps; log it again")
    if has_ended[:-1].any():
        step = has_ended.argmax()
        raise ValueError(f"{name} goes on after it ended at step {step}; split it there")


def _step_values(name: str, episode: "EpisodeData", cost: str) -> Floats:
    steps = len(episode.terminations)
    if cost == "reward":
        return _numbers(f"the rewards of {name}", episode.rewards, steps)
    if cost == "termination":
        return _numbers(f"the terminations of {name}", episode.terminations, steps)
    return _info_values(name, episode, cost.removeprefix("info:"), option="cost")


def _info_values(name: str, episode: "EpisodeData", key: str, option: str) -> Floats:
    infos = episode.infos or {}
    if key not in infos:
        raise ValueError(
            f"{option}={'info:' + key!r} (--{option}) is not among the infos {sorted(infos)} of "
            f"{name}; Minari keeps infos only under DataCollector(env, record_infos=True)"
        )
    with_reset = _numbers(f"info[{key!r}] of {name}", infos[key], len(episode.terminations) + 1)
    return with_reset[1:]  # the first info is the reset's, which is no step


def _numbers(name: str, logged: ArrayLike, size: int) -> Floats:
    values = check.floats(name, logged)
    if values.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must be {size} single numbers, got shape {values.shape}")
    return values.reshape(size)


@dataclass(frozen=True)
class _DatasetFields:
    """The `Fields` of a dataset, whose probabilities are among its infos."""

    source: str
    dataset: "MinariDataset"

    def probabilities(self, name: str, option: str, *, logarithms: bool) -> Floats:
        key = name.removeprefix("info:")
        episodes = _episodes(self.source, self.dataset)
        return np.concatenate(
            [_info_values(its_name, episode, key, option) for its_name, episode in episodes]
        )

    def values(self, option: str, columns: ColumnNames) -> Array:
        if columns is not None:
            raise ValueError(f"{option}= (--{option}) is for tables, not {self.source}; omit it")
        episodes = _episodes(self.source, self.dataset)
        if option == "action":
            return np.concatenate([as_rows(episode.actions) for _, episode in episodes])
        # No action was taken on an episode's last observation.
        return np.concatenate([as_rows(episode.observations)[:-1] for _, episode in episodes])


def _episodes(source: str, dataset: "MinariDataset") -> Iterator[tuple[str, "EpisodeData"]]:
    """Each episode, after what an error calls it."""
    with _reading(source):
        for episode in dataset.iterate_episodes():
            yield f"{source}, episode {episode.id}", episode


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Minari reports a damaged dataset with whatever error it happens to meet."""
    try:
        yield
    except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"Minari cannot read {source} ({error!r}); get a fresh copy") from error


def _import_minari(path: Path) -> ModuleType:
    try:
        return importlib.import_module("minari")
    except ImportError:
        raise ImportError(
            f"{path} is taken for a Minari dataset, which needs: pip install 'mcp-gym[minari]'"
        ) from None


def _folder_of_id(dataset_id: Path) -> Path:
    minari = _import_minari(dataset_id)
    folder = Path(minari.storage.get_dataset_path(dataset_id.as_posix()))
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{dataset_id} is neither a file nor a local Minari dataset; correct the path, or "
            f"fetch the dataset first with: minari download {dataset_id}"
        )
    return folder


def _data_folder(path: Path) -> Path:
    for folder in (path / "data", path):
        if (folder / "metadata.json").is_file():
            return folder
    raise ValueError(
        f"{path} is a folder with no *monitor.csv files, and not a Minari dataset, having no "
        "data/metadata.json; name one file"
    )
