"""Vision models with seeded weights, for where the published ones cannot be had. They see nothing true."""

import json
from pathlib import Path

import torch
from transformers import OwlViTConfig, OwlViTForObjectDetection


def write_owlvit(folder: Path, text: dict[str, int], vision: dict[str, int]) -> None:
    """The towers have the published sizes, but for those that are given. The tokens are single letters."""
    letters = "abcdefghijklmnopqrstuvwxyz-"
    tokens = ["!", *letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = OwlViTConfig(
        text_config=text | ends | {"vocab_size": len(tokens), "max_position_embeddings": 48},
        vision_config=vision,
        projection_dim=text.get("hidden_size", 512),
    )
    torch.manual_seed(0)
    network = OwlViTForObjectDetection(config)
    for layer in (*network.class_head.children(), *network.box_head.children()):
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    network.save_pretrained(folder)
    special = {"bos_token": tokens[-2], "eos_token": tokens[-1], "unk_token": tokens[-1], "pad_token": "!"}
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    (folder / "special_tokens_map.json").write_text(json.dumps(special))


def write_tiny_owlvit(folder: Path) -> dict[str, str | int]:
    """A few thousand weights, which run every line that the real ones do. Gives the settings that choose it."""
    layers = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    write_owlvit(folder, layers, layers | {"image_size": 64, "patch_size": 32})
    return {"detector.weights": str(folder), "detector.size": 128, "detector.regions": 6}


def write_encoder(folder: Path, family: str, tower: dict[str, int], picture: dict[str, int]) -> Path:
    """A "siglip" or a "clip", as transformers saves it, whose tokens are bytes. Sizes left out are the base model's."""
    import tokenizers
    import transformers

    torch.manual_seed(0)
    text = tower | {"vocab_size": 258, "max_position_embeddings": 64, "pad_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(
        family, text_config=text | {"bos_token_id": None}, vision_config=tower | picture
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    alphabet = ["<pad>", "<eos>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return folder


def write_tiny_encoder(folder: Path, family: str) -> Path:
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return write_encoder(folder, family, tower, {"image_size": 32, "patch_size": 8})
