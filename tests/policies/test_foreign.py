"""Saved files of other libraries are named for what they are, and none of their code is run."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from evaluators.cli import main
from evaluators.sb3 import load_agent
from tests.policies.plain import evaluate, mlp

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SBX_FIELDS = json.dumps({"policy_class": {"__module__": "sbx.sac.policies", ":serialized:": ""}})


class Marker:
    """Leaves a file behind if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def zipped(**members):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for name, text in members.items():
                file.writestr(name, text)

    return write


def holding(data):
    return lambda path: path.write_bytes(data)


def folder_with(name):
    def write(path):
        path.mkdir()
        (path / name).write_bytes(pickle.dumps(Marker()))

    return write


def old_checkpoint(path):
    torch.save(Marker(), path, _use_new_zipfile_serialization=False)


D3RLPY = pickle.dumps({"torch": Marker(), "config": "{}", "version": "2.8.1"})
FILES = {
    "sac.zip": (zipped(data=SBX_FIELDS), r"an SBX .*sbx\.SAC\.load"),
    "ppo2.zip": (zipped(data="{}", parameters="", parameter_list=""), "Stable-Baselines 2"),
    "cql.d3": (holding(D3RLPY), "d3rlpy.load_learnable"),
    "renamed": (holding(D3RLPY), "a d3rlpy model"),
    "actor.pth": (lambda path: torch.save(Marker(), path), "a PyTorch checkpoint"),
    "old.cleanrl_model": (old_checkpoint, "a PyTorch checkpoint"),
    "script.pt": (lambda path: torch.jit.script(mlp()).save(path), "torch.jit.load"),
    "program.pt2": (zipped(**{"program/archive_format": "pt2"}), "torch.export.load"),
    "checkpoint_000001": (folder_with("algorithm_state.pkl"), "an RLlib checkpoint"),
    "policy_state.pkl": (holding(pickle.dumps(Marker())), "an RLlib checkpoint"),
    "saved": (folder_with("saved_model.pb"), "a TensorFlow SavedModel"),
    "dqn.keras": (zipped(**{"config.json": "{}", "model.weights.h5": ""}), "a Keras model"),
    "dqn.h5": (holding(b"\x89HDF\r\n\x1a\n"), "an HDF5 file"),
    "model.safetensors": (holding(b"\x08" + bytes(7) + b'{"a": 0}'), "a safetensors file"),
    "weights.npz": (lambda path: np.savez(path, w=np.ones(2)), "numpy arrays"),
    "agent.pkl": (holding(pickle.dumps(Marker())), "a pickle"),
    "agent.py": (holding(b"open('unpickled', 'w')"), "Python code.*FILE.py:NAME"),
    "pointer.zip": (holding(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_named_wherever_it_is_given(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write, words = FILES[name]
    write(Path(name))
    for use in (load_agent, evaluate):
        with pytest.raises(ValueError, match=f"^{name} is .*{words}") as caught:
            use(name)
    assert main(["audit", "CartPole-v1", "--policy", name]) == 2
    assert str(caught.value) in capsys.readouterr().err
    assert not Path("unpickled").exists()


def test_a_zip_is_named_also_without_its_suffix_or_by_its_folder(tmp_path):
    zipped(data=SBX_FIELDS)(tmp_path / "sac.zip")
    for path in (tmp_path, tmp_path / "sac"):
        with pytest.raises(ValueError, match=r"sac\.zip is an SBX"):
            load_agent(path)


def test_contents_count_for_more_than_the_suffix(tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "agent.pt")
    assert load_agent(tmp_path / "agent.pt").algorithm == "PPO"
    torch.save({}, tmp_path / "agent.onnx")
    with pytest.raises(ValueError, match="is a PyTorch checkpoint"):
        evaluate(tmp_path / "agent.onnx")
