"""Finished blocks on disk, so that an interrupted run can be resumed.

A journal is a folder with a header, which says what run it holds, and one file for each block.
`resuming` decides whether to trust those blocks.
"""

import json
import math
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
_BLOCK_NAME = re.compile(r"block-(?P<stream>\d+)-(?P<first>\d+)-\d+\.npz")
_DAMAGE = (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile)


class SavedBlock(NamedTuple):
    """The contents of a block's file.

    Attributes
    ----------
    fingerprint
        That of the policy and the env which ran it, or "" if the file has none.
    version
        The format's. The episodes of version 1 had no seeds of their own.
    """

    block: Block
    episodes: Episodes
    fingerprint: str
    version: int = FORMAT_VERSION


class Journal:
    """The folder of one run, which has it to itself.

    Parameters
    ----------
    patience
        Marks a journal that the user did not ask for. Nothing is written for that many seconds, so
        that short runs leave nothing behind, and a folder that cannot be written is done without.
    announce
        Called after the first write.
    """

    def __init__(
        self,
        folder: StrPath,
        patience: float | None = None,
        announce: Callable[[], None] | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.has_written = False
        self.was_finished = False
        self._is_optional = patience is not None
        self._quiet_until = time.monotonic() + (patience or 0.0)
        self._announce = announce
        self._made_folder = not self.folder.exists()
        self._header: dict[str, Any] = {}
        self._unwritten: list[SavedBlock] = []
        self._paths: dict[tuple[int, int], Path] = {}  # by stream and first episode

    def saved_seed(self) -> int | None:
        """The seed of the run that the folder holds, if it holds one."""
        seed: int | None = self._saved_header().get("seed")
        return seed

    def began_in_version_1(self) -> bool:
        """If so, its blocks have one signal, and so must the run."""
        return bool(self._saved_header().get("began_in_version_1"))

    @contextmanager
    def opened(self, run: dict[str, Any]) -> Iterator[None]:
        """Begin, or check that the folder holds this very run. An error writes what waits."""
        # Through JSON, so that it can be compared with a saved one.
        self._header = json.loads(json.dumps({"format_version": FORMAT_VERSION, **run}))
        with self._locked():
            saved = self._saved_header()
            if saved:
                self._take_over(saved)
            try:
                yield
            except BaseException:
                with suppress(OSError):  # which would hide the error itself
                    self._write()
                raise

    def load(self, stream: int, first: int) -> SavedBlock | None:
        """The saved block that begins at this episode. A damaged one is simply run again."""
        if (stream, first) not in self._paths:
            return None
        try:
            saved = _read_block(self._paths[stream, first])
        except _DAMAGE:
            return None
        is_as_named = saved.block.stream == stream and saved.block.first == first
        return saved if is_as_named else None

    def next_saved(self, stream: int, after: int) -> float:
        """The first episode of the next saved block, or infinity."""
        later = (
            first for its_stream, first in self._paths if its_stream == stream and first > after
        )
        return min(later, default=math.inf)

    def save(self, saved: SavedBlock) -> None:
        self._unwritten.append(saved)
        if time.monotonic() < self._quiet_until:
            return
        try:
            self._write()
        except OSError:
            if not self._is_optional:
                raise
            self._unwritten.clear()  # they are simply run again, should the run be resumed
            return
        if self._announce is not None:
            self._announce()
            self._announce = None

    def finish(self) -> None:
        """Note that the caller has its results.

        Then a later call is no resumption, and may well have another policy. So it checks every
        block.
        """
        if self.has_written:
            with self._locked():
                self._write_header(finished=True)

    def forget(self) -> None:
        """Drop the blocks of this format, since the way in which they ran has failed a check."""
        self._unwritten.clear()
        for key, path in list(self._paths.items()):
            saved = self.load(*key)
            if saved is not None and saved.version == FORMAT_VERSION:
                del self._paths[key]
                path.unlink()

    def discard(self) -> None:
        """Remove this run's own files, and the folder if it was made for them and is then empty."""
        with suppress(OSError, ValueError), self._locked():
            for path in self._paths.values():
                path.unlink(missing_ok=True)
            # The user may have written a record under the header's name.
            is_our_header = self._header.items() <= self._saved_header().items()
            if is_our_header:
                (self.folder / HEADER).unlink()
        with suppress(OSError):
            (self.folder / LOCK_NAME).unlink(missing_ok=True)
            if self._made_folder:
                self.folder.rmdir()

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
        """Go on with the run whose header is ``saved``, if it is this one."""
        for name, value in self._header.items():
            if saved.get(name) != value:
                raise ValueError(
                    f"resume={str(self.folder)!r} holds a run with another {name}; repeat the same "
                    "call to resume it, or choose another folder"
                )
        self._made_folder = bool(saved.get("made_folder"))
        self.was_finished = bool(saved.get("finished"))
        if saved.get("began_in_version_1"):
            self._header["began_in_version_1"] = True
        for path in self.folder.iterdir():
            name_parts = _BLOCK_NAME.fullmatch(path.name)
            if name_parts:
                self._paths[int(name_parts["stream"]), int(name_parts["first"])] = path

    def _write(self) -> None:
        if self._unwritten and not self.has_written:
            self._write_header(finished=False)
            self.has_written = True
        while self._unwritten:
            saved = self._unwritten.pop()
            block = saved.block
            path = self.folder / f"block-{block.stream}-{block.first}-{block.size}.npz"
            _write_block(path, saved)
            replaced = self._paths.get((block.stream, block.first))
            self._paths[block.stream, block.first] = path
            if replaced is not None and replaced != path:  # it was damaged, or did not fit
                replaced.unlink(missing_ok=True)

    def _write_header(self, *, finished: bool) -> None:
        header = self._header | {"made_folder": self._made_folder, "finished": finished}
        write_text(self.folder / HEADER, json.dumps(header))

    def _saved_header(self) -> dict[str, Any]:
        """The folder's header in the present format, or an empty one."""
        if self.folder.is_file():
            raise ValueError(f"resume={str(self.folder)!r} is a file; name a folder")
        path = self.folder / HEADER
        if not path.exists():
            return {}
        try:
            header = dict(json.loads(path.read_bytes()))
            if header.get("format_version") == 1:
                self._upgrade(header)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"{path} is damaged ({error}); choose another folder") from None
        return header

    def _upgrade(self, header: dict[str, Any]) -> None:
        """Version 1 recorded a guess at the policy's memory, and nothing of its noise."""
        header["policy"].pop("memory", None)
        noise_period = self._header.get("policy", {}).get("noise_period")
        if noise_period:
            header["policy"]["noise_period"] = noise_period
        header |= {"format_version": FORMAT_VERSION, "began_in_version_1": True}


def _write_block(path: Path, saved: SavedBlock) -> None:
    arrays: dict[str, Any] = saved.episodes._asdict()
    with atomic(path) as draft:
        np.savez(
            draft,
            block=json.dumps(saved.block),
            format_version=saved.version,
            fingerprint=saved.fingerprint,
            **arrays,
        )


def _read_block(path: Path) -> SavedBlock:
    with np.load(path) as file:
        block = Block(*json.loads(str(file["block"])))
        episodes = Episodes(
            sums=file["sums"],
            lengths=file["lengths"],
            ended=file["ended"],
            states=file["states"],
            transitions=int(file["transitions"]),
            others=file.get("others", np.zeros((0, block.size))),
        )
        fingerprint = str(file.get("fingerprint", ""))
        version = int(file.get("format_version", 1))
    columns = (*episodes.totals, episodes.lengths, episodes.ended, episodes.states)
    if any(len(column) != block.size for column in columns):
        raise ValueError(f"{path} does not hold {block.size} episodes")
    return SavedBlock(block, episodes, fingerprint, version)
