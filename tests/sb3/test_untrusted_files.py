"""`load_agent` on files that would run code, that are damaged, or that are too large."""

import collections
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sb3_contrib import TQC
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from evaluators.sb3 import load_agent
from evaluators.sb3.saved import archive, unpickling, values, zoo
from tests.sb3.saved_agents import (
    assert_same_actions,
    edit,
    make,
    members,
    put,
    put_weights,
    refusal,
    save,
    vec,
    zoo_run,
)


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


class TestNoCodeRuns:
    @pytest.mark.parametrize(
        "key", ["policy_class", "policy_kwargs", "observation_space", "action_space", "gamma"]
    )
    def test_a_needed_field_is_refused(self, key, plain, marker):
        edit(plain, **{key: pickle.dumps(Touch(marker))})
        refusal(plain, f"{key}.*touch.*trust=True.*--trust")
        assert not marker.exists()

    @pytest.mark.parametrize("trust", [False, True])
    def test_other_fields_are_never_opened(self, trust, plain, marker):
        payload = pickle.dumps(Touch(marker))
        edit(plain, lr_schedule=payload, _last_obs=payload, env=payload)
        put(plain, "pytorch_variables.pth", payload)
        load_agent(plain, trust=trust)
        assert not marker.exists()

    def test_normaliser(self, normalized, marker):
        file = normalized.with_name("vecnormalize.pkl")
        file.write_bytes(pickle.dumps(Touch(marker)))
        refusal(normalized, "trust=True")
        env = VecNormalize(vec())
        env.extra = Touch(marker)
        env.save(file)
        assert load_agent(normalized).normalized
        env.obs_rms.mean = np.array([Touch(marker)] * 3)
        env.save(file)
        refusal(normalized, "dtype O")
        assert not marker.exists()

    @pytest.mark.parametrize("zipped", [True, False])
    def test_weights(self, zipped, plain, marker):
        put_weights(plain, {"log_std": Touch(marker)}, _use_new_zipfile_serialization=zipped)
        refusal(plain, "policy.pth")
        refusal(plain, "policy.pth", trust=True)
        assert not marker.exists()

    @pytest.mark.parametrize("zipped", [True, False])
    def test_weights_may_hold_only_tensors(self, zipped, plain, plain_model):
        # torch's weights_only admits this class, and others that can allocate without bound.
        weights = {**plain_model.policy.state_dict(), "extra": collections.Counter()}
        put_weights(plain, weights, _use_new_zipfile_serialization=zipped)
        refusal(plain, "policy.pth.*needs collections.Counter")

    def test_yaml(self, normalized_model, tmp_path, marker):
        source = f"open({str(marker)!r}, 'w').close()"
        run = zoo_run(tmp_path, normalized_model, normalize=source, policy_kwargs=source)
        call = f"!!python/object/apply:builtins.exec [{json.dumps(source)}]"
        (run / "Env-v0/args.yml").write_text(f"seed: {call}")
        assert load_agent(run).normalized
        (run / "Env-v0/args.yml").write_text(f"env_kwargs:\n  g: {call}")
        refusal(run, "env_kwargs.*builtins.exec.*trust=True")
        assert not marker.exists()
        assert load_agent(run, trust=True).env_kwargs == {"g": None}
        assert marker.exists()

    @pytest.mark.parametrize("name", ["th.load", "np", "partial", "BasePolicy.load"])
    def test_names_reached_through_an_allowed_module(self, name, plain):
        edit(plain, policy_class=f"cstable_baselines3.common.policies\n{name}\n.".encode())
        refusal(plain, "trust=True")

    @pytest.mark.parametrize("value", [print, torch.load, torch.nn.ReLU()])
    def test_arguments_that_the_policy_would_call(self, value, plain):
        edit(plain, policy_kwargs=pickle.dumps({"activation_fn": value}))
        refusal(plain, "trust=True")

    def test_a_real_class_cannot_be_given_state(self, plain):
        edit(plain, policy_class=b"ctorch.nn.modules.activation\nReLU\nN}Vforward\nNs\x86b.")
        refusal(plain, "damaged")
        assert torch.nn.ReLU.forward is not None

    def test_own_classes_load_when_trusted(self, tmp_path):
        class Doubled(FlattenExtractor):
            def forward(self, observations):
                return 2 * super().forward(observations)

        class Own(PPO.policy_aliases["MlpPolicy"]):
            pass

        for model in (make(policy=Own), make(policy_kwargs={"features_extractor_class": Doubled})):
            path = save(model, tmp_path / "model.zip")
            refusal(path, "of its own.*trust=True")
            agent = load_agent(path, trust=True)
            assert agent.algorithm == "PPO"
            assert_same_actions(agent, model)

    def test_trusted_code_that_is_not_installed(self, plain):
        edit(plain, policy_class=b"cabsent_module\nPolicy\n.")
        refusal(plain, "absent_module.*install", ImportError, trust=True)


class TestDamageAndLimits:
    @pytest.mark.parametrize("kept", [0, 0.5])
    def test_cut_short(self, kept, plain):
        data = plain.read_bytes()
        plain.write_bytes(data[: int(kept * len(data))])
        refusal(plain, "model.zip is damaged")

    @pytest.mark.parametrize("member", ["data", "policy.pth"])
    def test_a_damaged_member(self, member, plain):
        put(plain, member, members(plain)[member][:-200])
        refusal(plain, "damaged")

    def test_another_kind_of_zip(self, plain):
        put(plain, "data", "{}")
        refusal(plain, "not a Stable-Baselines3 model")
        zipfile.ZipFile(plain, "w").close()
        refusal(plain, "not a Stable-Baselines3 model")

    def test_a_compression_that_ignores_the_declared_size(self, plain):
        contents = members(plain)
        with zipfile.ZipFile(plain, "w", zipfile.ZIP_BZIP2) as file:
            for name, data in contents.items():
                file.writestr(name, data)
        refusal(plain, "unsupported compression")

    def test_a_pickle_of_too_many_instructions(self, plain, monkeypatch):
        monkeypatch.setattr(unpickling, "MAX_INSTRUCTIONS", 2)
        refusal(plain, "over the limit of 2 pickle instructions")

    def test_weights_are_loaded_strictly(self, plain, plain_model):
        weights = plain_model.policy.state_dict()
        del weights["action_net.bias"]
        put_weights(plain, weights)
        refusal(plain, "action_net.bias")

    def test_a_damaged_normaliser(self, normalized, statistics):
        file = statistics("vecnormalize.pkl")
        file.write_bytes(file.read_bytes()[:-50])
        refusal(normalized, "vecnormalize.pkl is damaged")

    def test_without_sb3_contrib(self, tmp_path, monkeypatch):
        path = save(make(TQC), tmp_path / "model.zip")
        monkeypatch.setitem(sys.modules, "sb3_contrib.tqc.policies", None)
        refusal(path, "sb3-contrib.*pip install", ImportError)

    @pytest.mark.parametrize("name", ["MAX_JSON_BYTES", "MAX_JSON_VALUES", "MAX_WEIGHT_BYTES"])
    def test_sizes(self, name, plain, monkeypatch):
        monkeypatch.setattr(archive, name, 10)
        refusal(plain, "over the limit of 10 ")

    @pytest.mark.parametrize("layers", [[10**6, 10**6], [1] * 10**5, [0, 10**12]])
    @pytest.mark.filterwarnings("ignore:Initializing zero-element")
    def test_a_network_larger_than_its_weights(self, layers, plain):
        edit(plain, policy_kwargs={"net_arch": layers})
        refusal(plain, "network.*over the limit")

    def test_references_that_multiply(self, plain_model, tmp_path, monkeypatch):
        # The files are within these limits, and only what they describe is over them.
        monkeypatch.setattr(zoo, "MAX_YAML_VALUES", 2000)
        monkeypatch.setattr(values, "MAX_INSTRUCTIONS", 2000)
        nested = [1]
        for _ in range(30):
            nested = [nested] * 4
        run = zoo_run(tmp_path, plain_model, env_kwargs={"g": nested})
        refusal(run, "config.yml is over the limit")
        (run / "Env-v0/config.yml").write_text("")
        refusal(run, "config.yml is damaged")
        (run / "Env-v0/config.yml").write_text("{}")
        edit(run / "Env-v0.zip", policy_kwargs=pickle.dumps({"net_arch": nested}))
        refusal(run, "policy_kwargs.*over the limit")

    @pytest.mark.parametrize(
        "data",
        [b"\x8e" + (2**60).to_bytes(8, "little"), b"]" * 5000 + b"a" * 4999 + b"."],
        ids=["a huge declared length", "deep nesting"],
    )
    def test_pickles_that_would_exhaust_memory(self, data, plain):
        edit(plain, observation_space=data)
        refusal(plain, "damaged")
