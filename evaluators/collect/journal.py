"""Finished blocks on disk, so that an interrupted run can be resumed."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.results.files import StrPath, atomic

FORMAT_VERSION = 2
_HEADER = "run.json"
_DAMAGE = (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile)


class SavedBlock(NamedTuple):
    """``version`` is the format's. The episodes of version 1 had no seeds of their own."""

    block: Block
    episodes: Episodes
    version: int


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
        self._header_is_written = False
        self._waiting: list[tuple[Block, Episodes]] = []
        self._saved: dict[tuple[int, int], Path] = {}
        self._announce = announce

    def saved_seed(self) -> int | None:
        seed: int | None = self._saved_header().get("seed")
        return seed

    def open(self, run: dict[str, Any]) -> None:
        """Begin, or check that the folder holds this very run."""
        self._header = json.loads(json.dumps({"format_version": FORMAT_VERSION, **run}))
        saved = self._saved_header()
        if not saved:
            return
        for name, value in self._header.items():
            if saved.get(name) != value:
                raise ValueError(
                    f"resume={str(self.folder)!r} holds a run with another {name}; repeat the same "
                    "call to resume it, or delete the folder"
                )
        for path in self.folder.glob("block-*-*-*.npz"):
            stream, first, _ = path.stem.split("-")[1:4]
            if stream.isdigit() and first.isdigit():
                self._saved[int(stream), int(first)] = path

    def load(self, stream: int, first: int) -> SavedBlock | None:
        """The saved block that begins at this episode. A damaged one is simply run again."""
        if (stream, first) not in self._saved:
            return None
        try:
            with np.load(self._saved[stream, first]) as saved:
                block = Block(*json.loads(str(saved["block"])))
                *columns, transitions = (saved[name] for name in Episodes._fields)
                version = int(saved.get("format_version", 1))
            is_whole = block[:2] == (stream, first) and all(len(c) == block.size for c in columns)
            episodes = Episodes(*columns, int(transitions))  # type: ignore[call-arg]
        except _DAMAGE:
            return None
        return SavedBlock(block, episodes, version) if is_whole else None

    def next_saved(self, stream: int, after: int) -> float:
        """The first episode of the next saved block, or infinity."""
        later = (first for kept, first in self._saved if kept == stream and first > after)
        return min(later, default=float("inf"))

    def save(self, block: Block, episodes: Episodes) -> None:
        self._waiting.append((block, episodes))
        if time.monotonic() >= self._quiet_until:
            self.flush()
            if self._announce:
                self._announce()
                self._announce = None

    def flush(self) -> None:
        """Write every finished block now."""
        if self._waiting and not self._header_is_written:
            with atomic(self.folder / _HEADER) as draft:
                draft.write_text(json.dumps(self._header), encoding="utf-8")
            self._header_is_written = True
        while self._waiting:
            block, episodes = self._waiting.pop()
            name = f"block-{block.stream}-{block.first}-{block.size}.npz"
            arrays: dict[str, Any] = episodes._asdict()
            with atomic(self.folder / name) as draft:
                np.savez(draft, block=json.dumps(block), format_version=FORMAT_VERSION, **arrays)
            damaged = self._saved.get((block.stream, block.first))
            self._saved[block.stream, block.first] = self.folder / name
            if damaged is not None and damaged.name != name:
                damaged.unlink(missing_ok=True)

    def forget(self) -> None:
        """Drop the blocks that this release ran, since the way it ran them has failed a check."""
        self._waiting.clear()
        for key, path in list(self._saved.items()):
            saved = self.load(*key)
            if saved is not None and saved.version == FORMAT_VERSION:
                del self._saved[key]
                path.unlink()

    def discard(self) -> None:
        """Remove the files of this run, and the folder if that empties it."""
        for pattern in ("block-*.npz", ".draft-*", _HEADER):
            for path in self.folder.glob(pattern):
                path.unlink()
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _saved_header(self) -> dict[str, Any]:
        if self.folder.is_file():
            raise ValueError(f"resume={str(self.folder)!r} is a file; name a folder")
        if not (self.folder / _HEADER).exists():
            return {}
        try:
            header = dict(json.loads((self.folder / _HEADER).read_bytes()))
            if header.get("format_version") == 1:
                header["policy"].pop("memory", None)  # a guess that version 1 recorded
                header["format_version"] = FORMAT_VERSION
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{self.folder / _HEADER} is damaged ({error}); delete the folder"
            ) from None
        return header
