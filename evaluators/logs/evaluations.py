"""The ``evaluations.npz`` of Stable-Baselines3: one row of returns for each checkpoint."""

from pathlib import Path

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.logs.files import check_archive, readable
from evaluators.logs.options import MAX_UNPACKED_BYTES, Options
from evaluators.logs.totals import require_whole_episodes, sample_of_totals
from mcp_gym.aliases import Array

_ARRAYS = ("timesteps", "results", "ep_lengths")


def read_evaluations(path: Path, options: Options) -> CostSample:
    if options.cost not in (None, "reward") or options.criterion is not None:
        raise ValueError(
            f"cost={options.cost!r} (--cost) is not in {path}, which has only returns; omit it"
        )
    options.require_no_table_options(str(path), rows="episodes")
    require_whole_episodes(str(path), options)
    timesteps, results, lengths = _checked(path, _arrays(path))
    labels = [str(step) for step in timesteps]
    # Training may restart its count of timesteps, so the last is not always the largest.
    row, trusted = options.pick_checkpoint(str(path), labels, last=len(labels) - 1)

    def where(episode: int) -> str:
        return f"{path}, checkpoint {timesteps[row]}, episode {episode}"

    finite = np.isfinite(results[row])
    if not finite.all():
        episode = int(finite.argmin())
        raise ValueError(f"{where(episode)}: the return is {results[row, episode]}, not finite")
    return sample_of_totals(
        results[row].astype(np.float64),
        None if lengths is None else lengths[row].copy(),
        options,
        negated=True,
        words=describe("negated reward", 1, "episode"),
        trusted=(trusted,),
        where=where,
    )


def _arrays(path: Path) -> dict[str, Array]:
    check_archive(path, MAX_UNPACKED_BYTES)
    kind = "plain arrays, and pickles are never loaded"
    with readable(path, kind), np.load(path, allow_pickle=False) as saved:
        return {name: np.asarray(saved[name]) for name in _ARRAYS if name in saved}


def _checked(path: Path, arrays: dict[str, Array]) -> tuple[Array, Array, Array | None]:
    timesteps, results, lengths = (arrays.get(name) for name in _ARRAYS)
    if timesteps is None or results is None:
        raise ValueError(
            f"{path} lacks the array 'timesteps' or 'results'; give the evaluations.npz that "
            "EvalCallback saved"
        )
    if results.ndim == 3 and results.shape[2] == 1:  # older versions keep the env's axis
        results = results[..., 0]
    fits = results.ndim == 2 and results.size and timesteps.shape == results.shape[:1]
    if not fits or results.dtype.kind not in "iuf":
        raise ValueError(
            f"{path} must have one row of numeric results for each of its {timesteps.size} "
            f"timesteps, got {results.dtype} of shape {results.shape}"
        )
    if lengths is not None and lengths.shape != results.shape:
        raise ValueError(
            f"{path} must have ep_lengths of shape {results.shape}, got {lengths.shape}"
        )
    return timesteps, results, lengths
