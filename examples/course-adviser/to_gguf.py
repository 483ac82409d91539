"""Converts HuggingFaceTB/SmolLM2-135M-Instruct to GGUF, so that llama-server can serve it. Usage: FILE."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES))
config, tokenizer, chat = (json.loads((folder / name).read_text()) for name in FILES[:3])
heads, kv_heads, layers = (config[f"num_{key}"] for key in ("attention_heads", "key_value_heads", "hidden_layers"))

out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_block_count(layers)
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(heads)
out.add_head_count_kv(kv_heads)
out.add_rope_freq_base(config["rope_theta"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_dimension_count(config["hidden_size"] // heads)

vocabulary = tokenizer["model"]["vocab"]
special = {token["id"] for token in tokenizer["added_tokens"]}
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(sorted(vocabulary, key=vocabulary.get))
out.add_token_types([3 if index in special else 1 for index in range(len(vocabulary))])
out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
out.add_bos_token_id(config["bos_token_id"])
out.add_eos_token_id(config["eos_token_id"])
out.add_add_bos_token(False)
out.add_chat_template(chat["chat_template"])

weights = (folder / "model.safetensors").read_bytes()
data_start = 8 + struct.unpack("<Q", weights[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for name, entry in json.loads(weights[8:data_start]).items():
    if name == "__metadata__":
        continue
    begin, end = (data_start + offset for offset in entry["data_offsets"])
    bfloat16 = np.frombuffer(weights[begin:end], np.uint16)
    tensor = (bfloat16.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    # GGUF interleaves the two rotary halves of each attention head.
    if groups := heads if "q_proj" in name else kv_heads if "k_proj" in name else 0:
        tensor = tensor.reshape(groups, 2, tensor.shape[0] // groups // 2, -1).swapaxes(1, 2).reshape(tensor.shape)
    stored = tensor.astype(np.float16) if tensor.ndim == 2 else tensor
    out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
