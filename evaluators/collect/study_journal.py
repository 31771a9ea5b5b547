"""`StudyJournal`: the resume folder of a study that has several cells."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from evaluators.collect.journal import HEADER, Journal
from evaluators.results.files import StrPath

#: The key, in each cell's header, of the seed from which the cells' seeds follow.
STUDY_SEED = "study_seed"


class StudyJournal:
    """A folder with a `Journal` for each cell, which is one policy in one env.

    The arguments are as for a `Journal`.
    """

    def __init__(
        self,
        folder: StrPath,
        patience: float | None = None,
        announce: Callable[[], None] | None = None,
    ) -> None:
        self.folder = Path(folder)
        self._patience = patience
        self._announce = announce
        self._made_folder = not self.folder.exists()
        self._cells: list[Journal] = []
        if self.folder.is_file():
            raise ValueError(f"resume={str(self.folder)!r} is a file; name a folder")
        if (self.folder / HEADER).exists():
            raise ValueError(
                f"resume={str(self.folder)!r} holds an audit of one policy; choose another folder"
            )

    @property
    def has_written(self) -> bool:
        return any(journal.has_written for journal in self._cells)

    def saved_seed(self) -> int | None:
        """The seed of the study that the folder holds, if it holds one."""
        for path in sorted(self.folder.glob(f"cell-*/{HEADER}")):
            with suppress(ValueError, LookupError, TypeError):  # its own journal names the damage
                return int(json.loads(path.read_bytes())[STUDY_SEED])
        return None

    def for_cells(self, count: int) -> list[Journal]:
        self._cells = [
            Journal(self.folder / f"cell-{index}", self._patience, self._announce_once)
            for index in range(count)
        ]
        return self._cells

    def discard(self) -> None:
        """Remove this study's own files, and the folder if it was made for them."""
        was_ours = self._made_folder or self.saved_seed() is not None
        for journal in self._cells:
            journal.discard()
        if was_ours:
            with suppress(OSError):
                self.folder.rmdir()

    def _announce_once(self) -> None:
        if self._announce is not None:
            self._announce()
            self._announce = None
