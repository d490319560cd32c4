import json
import os
import shutil
import subprocess
import sys

import huggingface_hub as hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from analyses import extract, load_model
from analyses.checkpoint import Encoder, describe, load_encoder
from analyses.checkpoint.files import opened
from analyses.errors import BadInput, BadText
from analyses.miniature import WIDTH, save_miniature
from tests.support.models import (
    FAMILIES,
    VOCABULARY,
    save_tiny,
    tiny_config,
    tiny_model,
    tiny_tokenizer,
)

PYTHIA = "EleutherAI/pythia-70m"
TEXTS = ["The first text.", "Another"]


@pytest.fixture
def folder(tmp_path):
    return save_tiny("llama", tmp_path / "llama")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_and_its_miniature_load_quietly(family, tmp_path, capfd):
    folder = save_tiny(family, tmp_path / "model", width=64)
    model, described = load_model(folder), describe(folder)
    expected = extract(tiny_model(family, width=64), TEXTS)
    np.testing.assert_array_equal(extract(model, TEXTS), expected)
    assert (described.layers, described.width, described.vocabulary) == (4, 64, VOCABULARY)
    assert described.attention == ("MHA" if family in FAMILIES[:4] else "GQA")
    named = model.network.named_parameters()
    assert described.parameters == sum(p.numel() for name, p in named if "vision" not in name)

    save_miniature(folder, None, tmp_path / "small")
    small = load_model(tmp_path / "small")
    assert (type(small.network), small.layers, small.width) == (type(model.network), 4, WIDTH)
    assert describe(tmp_path / "small").attention == described.attention
    assert small.encoder.encode(TEXTS) == load_encoder(folder).encode(TEXTS)
    assert capfd.readouterr() == ("", "")


def test_gemma4_at_its_real_shapes_has_a_miniature(tmp_path):
    """E4B's config with both towers, but a small vocabulary."""

    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 42}
    text |= {"num_key_value_heads": 2, "num_kv_shared_layers": 18, "final_logit_softcapping": 30.0}
    text |= {"vocab_size": VOCABULARY, "vocab_size_per_layer_input": VOCABULARY}
    config = transformers.Gemma4Config(text_config=text, vision_config={}, audio_config={})
    config.save_pretrained(tmp_path / "real")
    tiny_tokenizer("gemma4").save_pretrained(tmp_path / "real")
    save_miniature(tmp_path / "real", None, tmp_path / "small")
    model = load_model(tmp_path / "small", dtype="bfloat16")
    assert extract(model, TEXTS).shape == (2, 42, WIDTH)
    assert model.network.num_parameters() < 3e6


def test_the_dtype_is_the_one_asked_for_and_not_the_checkpoints(tmp_path):
    tiny_model("llama").network.half().save_pretrained(tmp_path)
    assert load_model(tmp_path).dtype == torch.float32
    assert load_model(tmp_path, "bfloat16", "auto").dtype == torch.bfloat16


def test_identity_follows_content_and_not_location(folder, tmp_path):
    first = describe(folder)
    moved = shutil.copytree(folder, tmp_path / "elsewhere")
    (moved / "README.md").write_text("Decides nothing.")
    assert describe(moved) == first
    edit_config(moved, rms_norm_eps=0.1)
    assert describe(moved).revision != first.revision
    assert describe(moved).weights == first.weights
    tiny_tokenizer("qwen2").save_pretrained(folder)
    assert describe(folder).revision != first.revision
    other = describe(save_tiny("llama", tmp_path / "other", seed=1))
    assert other.weights != first.weights
    assert other.revision != first.revision


def test_every_shard_counts(tmp_path):
    network = tiny_model("llama").network
    network.save_pretrained(tmp_path, max_shard_size="100KB")
    before = describe(tmp_path)
    network.model.layers[2].mlp.up_proj.weight[0, 0] += 1
    network.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert describe(tmp_path).weights != before.weights


def test_a_hub_model_has_the_identity_of_its_copy_even_offline(tmp_path):
    with opened(PYTHIA, None) as files:
        files.fetch_weights()
    online = describe(PYTHIA)
    assert online.parameters == 70_426_624
    assert describe(files.folder).weights == online.weights
    script = f"""
from analyses import checkpoint, load_model
print(checkpoint.describe({PYTHIA!r}, {online.revision!r}).weights)
print(load_model({PYTHIA!r}, revision={online.revision!r}).layers)"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=offline, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.stderr) == ([online.weights, "6"], "")


def test_describing_a_hub_model_downloads_no_weights(tmp_path, monkeypatch):
    warm = describe(PYTHIA)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert describe(PYTHIA) == warm
    assert list(tmp_path.rglob("config.json"))
    assert not list(tmp_path.rglob("*.safetensors"))


def test_an_unknown_model_gets_one_clear_message(tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("nobody/no-such-model", str(tmp_path / "absent")):
        with pytest.raises(
            BadInput, match=f"^Cannot use the model {name}: there is no such folder"
        ):
            describe(name)


def test_missing_weights_are_refused_and_never_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.2.mlp.up_proj.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(BadInput, match=r"missing .* model\.layers\.2\.mlp\.up_proj"):
        load_model(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intermediate_size": 8}, "wrong shape"),
        ({"model_type": "t5"}, "t5 is not a causal language model"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "custom code"),
    ],
)
def test_an_unusable_config_is_refused(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(BadInput, match=message):
        load_model(folder)


@pytest.mark.parametrize(
    ("name", "use", "message"),
    [
        ("config.json", describe, "no config.json"),
        ("model.safetensors", describe, "no weights"),
        ("tokenizer.json", load_encoder, "no tokenizer files"),
    ],
)
def test_a_missing_file_is_named(folder, name, use, message):
    (folder / name).unlink()
    with pytest.raises(BadInput, match=message):
        use(folder)


@pytest.mark.parametrize("option", [{"dtype": "int8"}, {"device": "gpu"}, {"device": "cuda:99"}])
def test_a_bad_option_is_named(folder, option):
    with pytest.raises(BadInput, match=repr(*option.values())):
        load_model(folder, **option)


@pytest.mark.parametrize(
    ("family", "start"), [("gpt2", []), ("qwen2", []), ("llama", [2]), ("gemma4", [2])]
)
def test_a_model_that_expects_a_bos_gets_exactly_one(family, start):
    tokenizer = tiny_tokenizer(family)
    encoder = Encoder(tokenizer, tiny_config(family))
    expected = start + tokenizer.encode("hi", add_special_tokens=False)
    assert encoder.encode(["hi", "<bos>" * len(start) + "hi"]) == [expected, expected]


@pytest.mark.parametrize(
    ("text", "problem"),
    [("x" * 8, "has 9 tokens, and the model takes 8"), ("", "is empty"), (None, "is of type")],
)
def test_a_text_is_refused_and_never_truncated(text, problem):
    encoder = Encoder(tiny_tokenizer("llama"), tiny_config("llama", max_position_embeddings=8))
    with pytest.raises(BadText, match=problem) as caught:
        encoder.encode(["x" * 7, text])
    assert caught.value.index == 1
