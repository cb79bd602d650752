"""A Llama checkpoint as a GGUF file, and llama.cpp running it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from llama_checkpoint import Checkpoint


def write_gguf(checkpoint: Checkpoint, kind: str, path: Path) -> None:
    """Matrices as `kind`, such as "Q8_0". It has no vocabulary, since tokens are fed as numbers."""
    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.inner)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_layer_norm_rms_eps(config.eps)
    writer.add_rope_freq_base(config.rotary_frequencies[1] ** (-config.head_size / 2))
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for name, weight in checkpoint.weights.items():
        array = np.asarray(weight).astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbours, not halves
            halves = array.reshape(-1, 2, config.head_size // 2, config.width)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        stored = gguf.GGMLQuantizationType[kind if array.ndim == 2 else "F32"]
        data = gguf.quantize(array, stored)
        writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def feeder(
    path: Path, capacity: int, threads: int, flash: bool
) -> Callable[[Sequence[int], int], np.ndarray]:
    """The counterpart of llama_chat.feed."""
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    options = llama_cpp.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = capacity, threads, threads
    options.flash_attn_type = int(flash)
    context = llama_cpp.llama_init_from_model(model, options)

    def feed(ids: Sequence[int], start: int) -> np.ndarray:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), -1, start, -1)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if status := llama_cpp.llama_decode(
            context, llama_cpp.llama_batch_get_one(tokens, len(ids))
        ):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (1, vocabulary))

    return feed


def features() -> str:
    return llama_cpp.llama_print_system_info().decode()


llama_cpp._logger.set_verbose(False)
