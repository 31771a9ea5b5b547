"""Minari datasets, read from this machine only."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.data.batches import as_rows
from evaluators.data.sample import CostSample
from evaluators.logs.loops import tally
from evaluators.logs.off_policy import Columns
from evaluators.logs.options import MAX_ROWS, Options, check_size
from evaluators.logs.steps import Steps, sample_of_steps
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats

_SUBSET = (
    "Only {:,} of the dataset's {:,} episodes were given, chosen without regard to what happened "
    "in them (taken on trust)."
)
_INTERRUPTED = (
    "{:,} episodes are marked as truncated {}. Minari marks an interrupted episode so, and they "
    "are not taken to be whole. If the environment ended them after N steps, pass horizon=N "
    "(--horizon)."
)


def load_dataset(path: Path) -> Any:
    """Open a dataset by its folder or its local id, without running anything that it names."""
    folder = _data_folder(path if path.is_dir() else _local_folder(path))
    with _readable(str(path)):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        has_spaces = "observation_space" in metadata and "action_space" in metadata
    if not has_spaces:
        raise ValueError(
            f"{path} does not record its spaces, so Minari would run the code of the environment "
            "that it names; if you trust it, open it with minari.load_dataset and pass the result"
        )
    minari = _minari(path)
    with _readable(str(path)):
        return minari.MinariDataset(folder)


def read_dataset(dataset: Any, options: Options) -> CostSample:
    source, cost = f"the dataset {dataset.id}", options.cost or "reward"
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
    check_size(source, dataset.total_steps, MAX_ROWS, "steps")
    stored = dataset.storage.total_episodes
    trusted = []
    if len(dataset) < stored:
        trusted.append(_SUBSET.format(len(dataset), stored))
    steps, values, terminated, truncated = _steps(source, dataset, cost)
    limit = _time_limit(dataset)
    interrupted = truncated & ~terminated & (steps.lengths < limit)
    if interrupted.any() and options.horizon == "episode":
        when = f"before the time limit of {limit} steps"
        if limit == math.inf:
            when = "though the dataset records no time limit"
        trusted.append(_INTERRUPTED.format(np.count_nonzero(interrupted), when))
    steps = steps.flagged(terminated=terminated, truncated=truncated & ~interrupted)
    steps = steps.weighed(_DatasetFields(source, dataset), options)
    noun = {"reward": "negated reward", "termination": "termination"}.get(cost)
    noun = noun or f"value of info[{cost.removeprefix('info:')!r}]"
    return sample_of_steps(steps, values, options, noun, cost == "reward", trusted)


@dataclass(frozen=True)
class _DatasetFields:
    """A dataset's probabilities are among its infos."""

    source: str
    dataset: Any

    def numbers(self, name: str, option: str, *, logarithms: bool) -> Floats:
        key = f"info:{name.removeprefix('info:')}"
        return np.concatenate(
            [
                _values(f"{self.source}, episode {episode.id}", episode, key, option)
                for episode in _episodes(self.source, self.dataset)
            ]
        )

    def values(self, option: str, columns: Columns) -> Array:
        if columns is not None:
            raise ValueError(f"{option}= (--{option}) is for tables, not {self.source}; omit it")
        episodes = _episodes(self.source, self.dataset)
        if option == "action":
            return np.concatenate([as_rows(episode.actions) for episode in episodes])
        # No action was taken on an episode's last observation.
        return np.concatenate([as_rows(episode.observations)[:-1] for episode in episodes])


def _time_limit(dataset: Any) -> float:
    return getattr(dataset.env_spec, "max_episode_steps", None) or math.inf


def _minari(path: Path) -> Any:
    try:
        import minari
    except ImportError:
        raise ImportError(
            f"{path} is taken for a Minari dataset, which needs: pip install 'mcp-gym[minari]'"
        ) from None
    return minari


def _local_folder(name: Path) -> Path:
    folder = Path(_minari(name).storage.get_dataset_path(name.as_posix()))
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{name} is neither a file nor a local Minari dataset; correct the path, or fetch the "
            f"dataset first with: minari download {name}"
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


@contextmanager
def _readable(source: str) -> Iterator[None]:
    """Minari reports a damaged dataset with whatever error it happens to meet."""
    try:
        yield
    except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"Minari cannot read {source} ({error!r}); get a fresh copy") from error


def _episodes(source: str, dataset: Any) -> Iterator[Any]:
    with _readable(source):
        yield from dataset.iterate_episodes()


def _steps(source: str, dataset: Any, cost: str) -> tuple[Steps, Floats, Bools, Bools]:
    """The steps, what each paid, and which episodes are marked as terminated and as truncated."""
    values, ends = [], []
    for episode in _episodes(source, dataset):
        name = f"{source}, episode {episode.id}"
        flags = np.array([episode.terminations, episode.truncations], dtype=bool)
        early = flags[:, :-1].any(axis=0)
        if early.any():
            step = early.argmax()
            raise ValueError(f"{name} goes on after it ended at step {step}; split it there")
        if not flags.size:
            raise ValueError(f"{name} has no steps; log it again")
        values.append(_values(name, episode, cost))
        ends.append(flags.any(axis=1))
    lengths = np.array([len(part) for part in values])
    codes = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    ages, _ = tally(codes, len(lengths))

    def where(row: int) -> str:
        return f"{source}, episode {dataset.episode_indices[codes[row]]}, step {ages[row]}"

    terminated, truncated = np.transpose(ends)
    return Steps(codes, ages, lengths, where), np.concatenate(values), terminated, truncated


def _values(name: str, episode: Any, cost: str, option: str = "cost") -> Floats:
    """What each step of an episode paid."""
    steps = len(episode.terminations)
    if not cost.startswith("info:"):
        logged = episode.rewards if cost == "reward" else episode.terminations
        return _column(f"the {cost}s of {name}", logged, steps)
    key, infos = cost.removeprefix("info:"), episode.infos or {}
    if key not in infos:
        raise ValueError(
            f"{option}={cost!r} (--{option}) is not among the infos {sorted(infos)} of {name}; "
            "Minari keeps infos only under DataCollector(env, record_infos=True)"
        )
    # The first info is the reset's, which pays nothing.
    return _column(f"info[{key!r}] of {name}", infos[key], steps + 1)[1:]


def _column(name: str, logged: Any, size: int) -> Floats:
    values = check.floats(name, logged)
    if values.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must be {size} single numbers, got shape {values.shape}")
    return values.reshape(size)
