"""Downloads SmolLM2-135M-Instruct, and writes it into a folder as `model.gguf`.

If the download fails, `no-model.txt` says why in its place. Any other failure is an error.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy the bfloat16 of the weights)
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    """Describes the network."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    """Describes the tokenizer."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    control = {added["content"] for added in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, config: dict, path: Path) -> None:
    """Adds each tensor under llama.cpp's name for it, with matrices in eight bits."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for source_name, stored in load_file(path).items():
        name = names.get_name(source_name, try_suffixes=[".weight"])
        tensor = stored.astype(numpy.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # Rotary embeddings pair a head's two halves here, but neighbouring rows in llama.cpp.
            rows = numpy.arange(len(tensor)).reshape(-1, 2, half_head)
            tensor = tensor[rows.transpose(0, 2, 1).ravel()]
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)


def main(folder: Path) -> None:
    """Builds the model, or notes why it cannot be downloaded."""
    download, excuse = folder / "download", folder / "no-model.txt"
    excuse.unlink(missing_ok=True)
    try:
        for name in FILES:
            hf_hub_download(REPOSITORY, name, local_dir=download)
    except Exception as error:  # the client's own errors and its HTTP library's share no base
        excuse.write_text(f"{REPOSITORY} cannot be downloaded: {type(error).__name__}: {error}")
        return
    config = json.loads((download / "config.json").read_bytes())
    writer = gguf.GGUFWriter(unfinished := folder / "model.partial", "llama")
    add_shape(writer, config)
    add_vocabulary(writer, download)
    add_weights(writer, config, download / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(folder / "model.gguf")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
