"""Minari datasets, written and read by the real library."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from evaluators import Event, read_log

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
SPACES = {"observation_space": Discrete(2), "action_space": Discrete(2)}


def episode(rewards, ending):
    steps = len(rewards)
    last = [False] * (steps - 1) + [True]
    return minari.data_collector.EpisodeBuffer(
        observations=np.zeros(steps + 1, int),
        actions=np.zeros(steps, int),
        rewards=rewards,
        terminations=last if ending == "terminated" else [False] * steps,
        truncations=last if ending == "truncated" else [False] * steps,
        infos={"cost": [99, *range(1, steps + 1)]},  # 99 belongs to the reset
    )


def create(name, data_format="hdf5"):
    episodes = [episode([-1.0, -2.0], "terminated"), episode([-4.0, 0.0, -4.0], "truncated")]
    return minari.create_dataset_from_buffers(name, episodes, data_format=data_format, **SPACES)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_by_object_id_or_folder(root, data_format):
    dataset = create("lab/walk-v0", data_format)
    for source in (dataset, "lab/walk-v0", root / "lab/walk-v0", root / "lab/walk-v0/data"):
        sample = read_log(source)
        assert (sample.totals.tolist(), sample.lengths.tolist()) == ([3, 8], [2, 3])
        assert sample.negated_reward
    assert read_log(dataset, cost="info:cost").totals.tolist() == [1 + 2, 1 + 2 + 3]
    assert read_log(dataset, cost="termination").totals.tolist() == [1, 0]


def test_a_truncated_episode_is_an_interval_when_discounted():
    sample = read_log(create("walk-v0"), gamma=0.5, cost_range=(0, 4))
    assert sample.low.tolist() == [2, 5]
    assert sample.high.tolist() == pytest.approx([2, 5 + 4 * 0.5**3 / (1 - 0.5)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "info:fuel"}, "record_infos=True"),
        ({"cost": "fuel"}, "cost must be"),
        ({"cost_range": (0, 3)}, "episode 1, step 0: the cost 4 is outside"),
        ({"checkpoint": "last"}, "names no checkpoints"),
        ({"select": {"seed": 1}}, "is for tables"),
    ],
)
def test_what_a_dataset_cannot_support(options, message):
    with pytest.raises(ValueError, match=message):
        read_log(create("walk-v0"), **options)


def test_an_interrupted_episode_is_not_whole():
    # DataCollector marks the episode that a reset interrupts as truncated, like the first here.
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=5)
    episodes = [episode([-1.0] * 2, "truncated"), episode([-1.0] * 5, "truncated")]
    dataset = minari.create_dataset_from_buffers("lake-v0", episodes, env=env)
    sample = read_log(dataset, cost_range=(0, 1), total_range=(0, 5))
    assert (sample.low.tolist(), sample.high.tolist()) == ([2, 5], [5, 5])
    assert "before the time limit of 5 steps" in " ".join(sample.assumptions)


def test_with_no_time_limit_on_record_a_horizon_says_when_episodes_end():
    dataset = create("walk-v0")
    assert read_log(dataset).unfinished == 1
    assert read_log(dataset, horizon=3).high.tolist() == [3, 8]


def test_a_missing_value_does_not_pass_for_no_event():
    episodes = [episode([-1.0, np.nan], "terminated")]
    dataset = minari.create_dataset_from_buffers("walk-v0", episodes, **SPACES)
    with pytest.raises(ValueError, match="episode 0, step 1: the value is NaN"):
        read_log(dataset, signals={"crash": Event("reward <= -100")})


def test_an_episode_that_goes_on_after_its_end_is_refused():
    joined = replace(episode([-1.0, -2.0], "terminated"), terminations=[True, True])
    dataset = minari.create_dataset_from_buffers("walk-v0", [joined], **SPACES)
    with pytest.raises(ValueError, match="episode 0 goes on after it ended at step 0"):
        read_log(dataset)


def test_a_filtered_dataset_says_so():
    sample = read_log(create("walk-v0").filter_episodes(lambda episode: episode.id == 1))
    assert sample.totals.tolist() == [8]
    assert "Only 1 of the dataset's 2 episodes" in " ".join(sample.assumptions)


def test_a_combined_dataset_may_mix_policies():
    combined = minari.combine_datasets([create("a-v0"), create("b-v0")], "both-v0")
    with pytest.raises(ValueError, match="fixed_policy=True"):
        read_log(combined)
    assert len(read_log(combined, fixed_policy=True)) == 4


def test_an_absent_dataset_is_not_downloaded():
    with pytest.raises(FileNotFoundError, match="minari download lab/absent-v0"):
        read_log("lab/absent-v0")


def test_a_damaged_dataset(root):
    create("walk-v0")
    (root / "walk-v0/data/main_data.hdf5").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="Minari cannot read"):
        read_log("walk-v0")


def test_the_environment_named_in_the_metadata_is_never_imported(root):
    create("walk-v0")
    path = root / "walk-v0/data/metadata.json"
    spec = {"id": "Walk-v0", "entry_point": "no_such_module:Walk", "additional_wrappers": []}
    metadata = json.loads(path.read_text()) | {"env_spec": json.dumps(spec)}
    path.write_text(json.dumps(metadata))
    assert len(read_log("walk-v0")) == 2
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="does not record its spaces"):
        read_log("walk-v0")
