"""The simulator of envs that the user built: a single env, or the copies inside a vector env."""

from collections.abc import Sequence

from evaluators.policies.stages import Stage
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.copies import GivenCopies
from evaluators.simulators.local import GymCopy, LocalCopy, Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.remote import RemoteCopy, RemoteLanes
from evaluators.simulators.simulator import Simulator


class InstanceSimulator(Simulator):
    """Steps each of the user's envs by itself, in whichever process it lives."""

    def __init__(
        self, copies: Sequence[GymCopy], setup: Setup, stages: tuple[Stage, ...] = ()
    ) -> None:
        self._copies = copies
        self.given = len(copies)
        try:
            profile = Profile.covering([copy.profile() for copy in copies])
        except BaseException:
            self.close()
            raise
        originals = [copy.wrapped_env for copy in copies if isinstance(copy, LocalCopy)]
        super().__init__(profile, setup, originals, stages)

    def copies(self, *, reuse: bool) -> Copies:
        return GivenCopies(self._copies)

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        remote = [copy for copy in self._copies if isinstance(copy, RemoteCopy)]
        if remote:
            return RemoteLanes(remote, self.profile.spaces.observation)
        return super().lanes(size, reuse=reuse)

    def close(self) -> None:
        # Each puts back shared generators as it found them, so the earliest must go last.
        for copy in reversed(self._copies):
            copy.release()
