"""Finished blocks on disk, so that an interrupted run can be resumed."""

import json
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from evaluators.collect.blocks import Block, Episodes
from evaluators.results.files import LOCK_NAME, StrPath, atomic, check_writable, write_text

FORMAT_VERSION = 2
HEADER = "run.json"
_BLOCK_NAME = re.compile(r"block-(\d+)-(\d+)-\d+\.npz")
_DAMAGE = (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile)


class SavedBlock(NamedTuple):
    """``version`` is the format's. The episodes of version 1 had no seeds of their own."""

    block: Block
    episodes: Episodes
    version: int


class Journal:
    """A folder with one file for each finished block of one run, which has it to itself.

    With ``patience``, nobody asked for it: nothing is written for that many seconds, so that short
    runs leave nothing behind, and a folder that cannot be written is done without. ``announce`` is
    called after the first write.
    """

    def __init__(
        self,
        folder: StrPath,
        patience: float | None = None,
        announce: Callable[[], None] | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.has_written = self.was_finished = False
        self._is_optional = patience is not None
        self._quiet_until = time.monotonic() + (patience or 0.0)
        self._header: dict[str, Any] = {}
        self._made_folder = not self.folder.exists()
        self._waiting: list[tuple[Block, Episodes]] = []
        self._saved: dict[tuple[int, int], Path] = {}
        self._announce = announce

    def saved_seed(self) -> int | None:
        seed: int | None = self._saved_header().get("seed")
        return seed

    def began_in_version_1(self) -> bool:
        """Then its blocks have one signal, and so must the run."""
        return bool(self._saved_header().get("began_in_version_1"))

    @contextmanager
    def opened(self, run: dict[str, Any]) -> Iterator[None]:
        """Begin, or check that the folder holds this very run. An error saves what waits."""
        self._header = json.loads(json.dumps({"format_version": FORMAT_VERSION, **run}))
        with self._locked():
            self._take_over(self._saved_header())
            try:
                yield
            except BaseException:
                with suppress(OSError):  # which would hide the error itself
                    self._write()
                raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._is_optional:  # its name is new, and it may never exist
            yield
            return
        check_writable(self.folder / HEADER)
        lock = FileLock(self.folder / LOCK_NAME)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(
                f"resume={str(self.folder)!r} is in use by another run; wait for it to end, or "
                "give this one a folder of its own"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def _take_over(self, saved: dict[str, Any]) -> None:
        if not saved:
            return
        for name, value in self._header.items():
            if saved.get(name) != value:
                raise ValueError(
                    f"resume={str(self.folder)!r} holds a run with another {name}; repeat the same "
                    "call to resume it, or choose another folder"
                )
        self._made_folder = bool(saved.get("made_folder"))
        if saved.get("began_in_version_1"):
            self._header["began_in_version_1"] = True
        for path in self.folder.iterdir():
            if numbers := _BLOCK_NAME.fullmatch(path.name):
                self._saved[int(numbers[1]), int(numbers[2])] = path
        self.was_finished = bool(saved.get("finished"))

    def finish(self) -> None:
        """Note that the caller has its results.

        Then a later call is no resumption. It may have a policy that has changed in ways too rare
        for one block to show, so it checks every block.
        """
        if self.has_written:
            with self._locked():
                self._write_header(finished=True)

    def load(self, stream: int, first: int) -> SavedBlock | None:
        """The saved block that begins at this episode. A damaged one is simply run again."""
        if (stream, first) not in self._saved:
            return None
        try:
            with np.load(self._saved[stream, first]) as saved:
                block = Block(*json.loads(str(saved["block"])))
                columns = [saved[name] for name in ("sums", "lengths", "ended", "states")]
                transitions = int(saved["transitions"])
                others = saved.get("others", np.zeros((0, block.size)))
                version = int(saved.get("format_version", 1))
            is_whole = block[:2] == (stream, first) and all(
                len(column) == block.size for column in (*columns, *others)
            )
            episodes = Episodes(*columns, transitions, others)  # type: ignore[call-arg]
        except _DAMAGE:
            return None
        return SavedBlock(block, episodes, version) if is_whole else None

    def next_saved(self, stream: int, after: int) -> float:
        """The first episode of the next saved block, or infinity."""
        later = (first for kept, first in self._saved if kept == stream and first > after)
        return min(later, default=float("inf"))

    def save(self, block: Block, episodes: Episodes) -> None:
        self._waiting.append((block, episodes))
        if time.monotonic() < self._quiet_until:
            return
        try:
            self._write()
        except OSError:
            if not self._is_optional:
                raise
            self._waiting.clear()  # they are simply run again, should the run be resumed
            return
        if self._announce:
            self._announce()
            self._announce = None

    def _write_header(self, *, finished: bool = False) -> None:
        header = self._header | {"made_folder": self._made_folder, "finished": finished}
        write_text(self.folder / HEADER, json.dumps(header))

    def _write(self) -> None:
        if self._waiting and not self.has_written:
            self._write_header()
            self.has_written = True
        while self._waiting:
            block, episodes = self._waiting.pop()
            path = self.folder / f"block-{block.stream}-{block.first}-{block.size}.npz"
            arrays: dict[str, Any] = episodes._asdict()
            with atomic(path) as draft:
                np.savez(draft, block=json.dumps(block), format_version=FORMAT_VERSION, **arrays)
            damaged = self._saved.get((block.stream, block.first), path)
            self._saved[block.stream, block.first] = path
            if damaged != path:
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
        """Remove this run's own files, and the folder if it was made for them and is then empty."""
        with suppress(OSError, ValueError), self._locked():
            for path in self._saved.values():
                path.unlink(missing_ok=True)
            if self._header.items() <= self._saved_header().items():  # and not a record, say
                (self.folder / HEADER).unlink()
        with suppress(OSError):
            (self.folder / LOCK_NAME).unlink(missing_ok=True)
            if self._made_folder:
                self.folder.rmdir()

    def _saved_header(self) -> dict[str, Any]:
        if self.folder.is_file():
            raise ValueError(f"resume={str(self.folder)!r} is a file; name a folder")
        if not (self.folder / HEADER).exists():
            return {}
        try:
            header = dict(json.loads((self.folder / HEADER).read_bytes()))
            if header.get("format_version") == 1:
                # It recorded a guess at the policy's memory, and nothing of its noise.
                header["policy"].pop("memory", None)
                if period := self._header.get("policy", {}).get("noise_period"):
                    header["policy"]["noise_period"] = period
                header |= {"format_version": FORMAT_VERSION, "began_in_version_1": True}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{self.folder / HEADER} is damaged ({error}); choose another folder"
            ) from None
        return header
