import pytest
from stable_baselines3.common.vec_env import VecNormalize

from tests.sb3.saved_agents import make, save, vec


@pytest.fixture(scope="session")
def plain_model():
    return make().learn(4)


@pytest.fixture(scope="session")
def normalized_model():
    return make(env=VecNormalize(vec())).learn(8)


@pytest.fixture
def plain(plain_model, tmp_path):
    """A zip that needs nothing else."""
    return save(plain_model, tmp_path / "model.zip")


@pytest.fixture
def normalized(normalized_model, tmp_path):
    """A zip that needs a normaliser, with none beside it."""
    return save(normalized_model, tmp_path / "best_model.zip")


@pytest.fixture
def statistics(normalized_model, tmp_path):
    """Saves that zip's normaliser under a given name."""
    return lambda name: save(normalized_model.get_vec_normalize_env(), tmp_path / name)
