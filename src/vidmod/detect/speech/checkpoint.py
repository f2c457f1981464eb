"""Downloads OpenAI's Whisper checkpoint, and converts it to CTranslate2's format without torch."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock

from vidmod.detect.networks.hub import (
    HubCheckpoint,
    get_cache_directory,
    remove_verified,
    verify_file,
)
from vidmod.errors import OptionName

WHISPER = HubCheckpoint(
    "openai/whisper-base",
    "e37978b90ca9030d5170a5c07aadb050351a65bb",
    gigabytes=0.3,
    byte_ranges=(range(290_403_936),),
    sha256="07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
    needed_by="speech detection",
    alternative=t"leave speech out of {OptionName('detect')}",
)
TOKENIZER_FILE, PREPROCESSOR_FILE = "tokenizer.json", "preprocessor_config.json"
MODEL_FILES = ("model.bin", "config.json", "vocabulary.json", TOKENIZER_FILE, PREPROCESSOR_FILE)


def download_model(checkpoint: HubCheckpoint) -> Path:
    """Return the directory of the converted `checkpoint`, and create it if missing or corrupt."""
    directory = get_cache_directory() / checkpoint.revision
    if _has_model(directory):
        return directory
    with checkpoint.translate_errors(directory / MODEL_FILES[0]):
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "model.lock"):
            if not _has_model(directory):  # another process may have finished it
                _replace_model(checkpoint, directory)
    return directory


def _has_model(directory: Path) -> bool:
    return all(verify_file(directory / name) for name in MODEL_FILES)


def _replace_model(checkpoint: HubCheckpoint, directory: Path) -> None:
    from huggingface_hub import hf_hub_download

    names = "config.json", "generation_config.json", TOKENIZER_FILE, PREPROCESSOR_FILE
    config, generation_config, tokenizer, preprocessor = (
        Path(hf_hub_download(checkpoint.repository, name, revision=checkpoint.revision))
        for name in names
    )
    weights = checkpoint.download_weights()
    settings = json.loads(config.read_bytes()) | json.loads(generation_config.read_bytes())
    with TemporaryDirectory(dir=directory) as temporary:
        _convert_weights(weights, settings, tokenizer).save(temporary)
        shutil.copy(tokenizer, temporary)
        shutil.copy(preprocessor, temporary)
        for name in MODEL_FILES:
            remove_verified(directory / name)
            Path(temporary, name).replace(directory / name)
            verify_file(directory / name)  # records its digest
    remove_verified(weights)  # four times the size of the converted model


def _convert_weights(weights: Path, settings: dict[str, Any], tokenizer_path: Path) -> Any:
    """Return the 8-bit `WhisperSpec` of the safetensors file `weights`.

    CTranslate2's own converter loads the checkpoint with torch.
    """
    from ctranslate2.specs import WhisperSpec
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tensors = {name.removeprefix("model."): value for name, value in load_file(weights).items()}

    def set_linear(layer: Any, *names: str) -> None:
        """Fuse the projections `names` into `layer`. The key projection has no bias."""
        matrices = [tensors.pop(f"{name}.weight") for name in names]
        zeros = np.zeros(len(matrices[0]), np.float32)
        layer.weight = np.concatenate(matrices)
        layer.bias = np.concatenate([tensors.get(f"{name}.bias", zeros) for name in names])

    def set_norm(layer: Any, name: str) -> None:
        layer.gamma, layer.beta = tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def set_attention(attention: Any, name: str, *groups: str) -> None:
        for linear, group in zip(attention.linear, (*groups, "out"), strict=True):
            set_linear(linear, *(f"{name}.{projection}_proj" for projection in group.split()))
        set_norm(attention.layer_norm, f"{name}_layer_norm")

    keys = "encoder_layers", "encoder_attention_heads", "decoder_layers", "decoder_attention_heads"
    spec = WhisperSpec(*(settings[key] for key in keys))
    set_linear(spec.encoder.conv1, "encoder.conv1")
    set_linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = tensors["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = tensors["decoder.embed_tokens.weight"]
    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = tensors[f"{name}.embed_positions.weight"]
        set_norm(stack.layer_norm, f"{name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            set_attention(layer.self_attention, f"{prefix}.self_attn", "q k v")
            if stack is spec.decoder:
                set_attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v")
            set_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            set_linear(layer.ffn.linear_0, f"{prefix}.fc1")
            set_linear(layer.ffn.linear_1, f"{prefix}.fc2")

    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    spec.register_vocabulary(list(map(tokenizer.id_to_token, range(settings["vocab_size"]))))
    spec.config.suppress_ids = settings["suppress_tokens"]
    spec.config.suppress_ids_begin = settings["begin_suppress_tokens"]
    spec.config.alignment_heads = settings["alignment_heads"]
    spec.config.lang_ids = sorted(settings["lang_to_id"].values())
    spec.validate()
    spec.optimize("int8")
    return spec
