"""The sizes of published models, from which a benchmark builds one with random weights."""


def _shape(model_type, layers, hidden, intermediate, heads, key_heads, vocabulary, **others):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
    } | others


SHAPES = {
    "qwen2.5-1.5b": _shape("qwen2", 28, 1536, 8960, 12, 2, 151936),
    "qwen2.5-0.5b": _shape("qwen2", 24, 896, 4864, 14, 2, 151936),
    "smollm2-135m": _shape("llama", 30, 576, 1536, 9, 3, 49152),
    # Five layers in six have a sliding window.
    "gemma3-1b": _shape("gemma3_text", 26, 1152, 6912, 4, 1, 262144, head_dim=256, sliding_window=512),
    # It is never packed.
    "gemma2-2b": _shape("gemma2", 26, 2304, 9216, 8, 4, 256000, head_dim=256, sliding_window=4096),
}
