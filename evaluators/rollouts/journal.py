"""Finished blocks on disk, so that an interrupted run can be resumed."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.files import StrPath, atomic
from evaluators.rollouts.job import Block, Episodes

FORMAT_VERSION = 1
_HEADER = "run.json"


class Journal:
    """A folder with one file for each finished block of one run.

    Nothing is written for the first ``patience`` seconds, so short runs leave nothing behind.
    ``announce`` is called when that time is up.
    """

    def __init__(
        self, folder: StrPath, patience: float = 0.0, announce: Callable[[], None] | None = None
    ) -> None:
        self.folder = Path(folder)
        self._quiet_until = time.monotonic() + patience
        self._header: dict[str, Any] = {}
        self._waiting: list[tuple[Block, Episodes]] = []
        self._verified = False
        self._announce = announce

    def saved_seed(self) -> int | None:
        seed: int | None = self._saved().get("seed")
        return seed

    def open(self, run: dict[str, Any]) -> None:
        """Begin, or check that the folder holds this very run."""
        self._header = json.loads(json.dumps({"format_version": FORMAT_VERSION, **run}))
        saved = self._saved()
        for name in [
            name for name in self._header if saved and saved.get(name) != self._header[name]
        ]:
            raise ValueError(
                f"resume={str(self.folder)!r} holds a run with another {name}; repeat the same "
                "call to resume it, or delete the folder"
            )

    def load(self, block: Block, rerun: Callable[[Block], Episodes]) -> Episodes | None:
        """A saved block. The first is run again, to catch an env or policy that has changed."""
        path = self._path(block)
        try:
            with np.load(path) as saved:
                if json.loads(str(saved["block"])) != list(block):
                    return None
                episodes = Episodes(*(saved[name] for name in Episodes._fields))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None  # missing or damaged: the block is simply run again
        if not self._verified and not episodes.same_as(rerun(block)):
            raise ValueError(
                f"the episodes in resume={str(self.folder)!r} cannot be reproduced, so the env or "
                "policy has changed, or ignores its seed; delete the folder to start again"
            )
        self._verified = True
        return episodes._replace(transitions=int(episodes.transitions))

    def save(self, block: Block, episodes: Episodes) -> None:
        self._waiting.append((block, episodes))
        if time.monotonic() >= self._quiet_until:
            self.flush()
            if self._announce:
                self._announce()
                self._announce = None

    def flush(self) -> None:
        """Write every finished block now."""
        if self._waiting and not (self.folder / _HEADER).exists():
            with atomic(self.folder / _HEADER) as draft:
                draft.write_text(json.dumps(self._header), encoding="utf-8")
        while self._waiting:
            block, episodes = self._waiting.pop()
            with atomic(self._path(block)) as draft:
                arrays: dict[str, Any] = episodes._asdict()
                np.savez(draft, block=json.dumps(list(block)), **arrays)

    def discard(self) -> None:
        """Remove the files of this run, and the folder if that empties it."""
        for pattern in ("block-*.npz", ".draft-*", _HEADER):
            for path in self.folder.glob(pattern):
                path.unlink()
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _path(self, block: Block) -> Path:
        return self.folder / f"block-{block.stream}-{block.first}-{block.size}.npz"

    def _saved(self) -> dict[str, Any]:
        if self.folder.is_file():
            raise ValueError(f"resume={str(self.folder)!r} is a file; name a folder")
        if not (self.folder / _HEADER).exists():
            return {}
        try:
            return dict(json.loads((self.folder / _HEADER).read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"{self.folder / _HEADER} is damaged ({error}); delete the folder"
            ) from None
