"""`Recorder`: watching one episode as it runs, to fill its `Trace`."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from evaluators.collect.blocks import Block, Episodes, StepRecord
from evaluators.collect.job import Job
from evaluators.collect.problem import Problem
from evaluators.results.collection import Engine
from evaluators.simulators import known
from evaluators.studies.trace import Trace
from mcp_gym.aliases import Action, Array, Observation
from mcp_gym.processes import DecisionProcess

_MOST_FRAMES = 200
#: Gives a picture of the env after a step, or None if it does not draw.
Draw = Callable[[], Array | None]


class Recorder:
    """Fills a trace. With the episode's ``length``, it also takes evenly spaced pictures."""

    def __init__(self, problem: Problem, trace: Trace, length: int | None) -> None:
        self._problem = problem
        self._trace = trace
        self._length = length
        self._env_to_draw: Any = None

    def run(self, job: Job, block: Block, row: int) -> Episodes:
        """Run a block, and record the episode in one of its rows."""
        if job.collection.engine is Engine.COMPILED:
            return self._run_compiled(job, block)

        def watch(step_record: StepRecord, draw: Draw) -> None:
            if job.collection.engine is Engine.MODEL:
                draw = partial(self._picture_of, step_record.following)
            self._add(step_record.observation, step_record.action, step_record.values[0], draw)

        return job.engine.run(job.seed, block, lambda finished: None, watch, [row])

    def _run_compiled(self, job: Job, block: Block) -> Episodes:
        """The compiled loop cannot be watched, but it can write down which outcomes it drew."""
        from evaluators.collect import compiled  # numba is slow to load

        path = np.zeros(block.steps, dtype=np.int64)
        episodes = compiled.run_block(job.task, job.seed, block, path)
        path = path[: episodes.lengths[0]]

        # The path counts, in order, only the outcomes of the actions that the policy can take.
        process = self._problem.process
        assert isinstance(process, DecisionProcess)
        policy = job.task.policy.table(process.n_states, process.n_actions)
        assert policy is not None
        outcomes = process.outcomes
        possible = np.flatnonzero(policy[outcomes.state, outcomes.action])
        taken = outcomes.take(possible[path])

        for step in range(len(path)):
            draw = partial(self._picture_of, int(taken.next_state[step]))
            self._add(
                int(taken.state[step]), int(taken.action[step]), float(taken.cost[step]), draw
            )
        return episodes

    def _add(self, observation: Observation, action: Action, cost: float, draw: Draw) -> None:
        trace = self._trace
        trace.observations.append(observation)
        trace.actions.append(action)
        trace.costs.append(cost)
        if self._length is None:
            return
        # Counting back from the end, so that the last step always has a picture.
        steps_left = self._length - len(trace.costs)
        spacing = math.ceil(self._length / _MOST_FRAMES)
        if steps_left % spacing == 0:
            self._take_picture(draw)

    def _take_picture(self, draw: Draw) -> None:
        try:
            picture = draw()
        except Exception as error:  # a missing library or display must not cost the trace
            warnings.warn(f"no animation, since the env could not draw: {error}", stacklevel=1)
            self._length = None
            return
        if picture is not None:
            self._trace.frames.append(picture)

    def _picture_of(self, state: int) -> Array | None:
        """A model has no env to draw, so one is put in its state."""
        if not self._problem.simulator.is_bare:
            return None
        if self._env_to_draw is None:
            self._env_to_draw = known.twin(self._problem.simulator.originals[0]).unwrapped
            self._env_to_draw.reset(seed=0)  # some attributes that drawing needs are first set here
            self._env_to_draw.render_mode = "rgb_array"
        env = self._env_to_draw
        env.s = env.state = state  # Gymnasium's envs call it one, and ours the other
        return np.array(env.render())
