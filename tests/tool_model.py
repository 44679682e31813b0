"""A tiny model that plays episodes without any training: its vocabulary has whole calls, and it writes nothing else."""

import json
import re
from pathlib import Path

import trl

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOLS = '''
def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b
'''


def call(name, **arguments):
    return f"\n<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def fence(code):
    return f"\n```python\n{code}\n```\n"


PHRASES = [call("add", a=1, b=2), call("add", a=30, b=4000), fence("n = globals().get('n', 0) + 1\nn"), " 3", " 4"]


def template(name):
    return (
        CHATML
        if name == "chatml"
        else Path(trl.__file__).with_name("chat_templates").joinpath(f"{name}.jinja").read_text()
    )


def build_tokenizer(name="chatml", end="<|im_end|>"):
    """It has a token for each byte, and one for each of the template's own marks."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=end, pad_token="<pad>", bos_token="<s>", chat_template=template(name)
    )
    tokenizer.add_tokens(sorted(set(re.findall(r"<\|\w+\|>", template(name)))), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_response>", "</tool_response>", *PHRASES])
    return tokenizer


def save_model(folder, name="chatml", positions=4096):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = build_tokenizer(name)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer), **sizes, **tokens, max_position_embeddings=positions, initializer_range=0.08
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        # The first channel is large at every position, and so serves the head as a bias.
        model.model.embed_tokens.weight[:, 0] = 6
        model.lm_head.weight[:, 0] = -3
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(PHRASES), 0] = 0
        model.lm_head.weight[tokenizer.eos_token_id, 0] = 0.2
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def recipe_keys(folder, name="chatml", positions=4096):
    """Write the model, its data and its tools, and return the keys of a recipe that trains it."""
    rows = [{"prompt": f"Sum {number}?", "answer": 3 + number % 2} for number in range(16)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "tools.py").write_text(TOOLS + "\ndef turns(completions, **_):\n    return list(map(len, completions))\n")
    return {
        "model_name_or_path": save_model(folder / "tool_model", name, positions),
        "dataset_name": str(folder / "rows.jsonl"),
        "dataset_test_size": 4,
        "eval_samples": 2,
        "tools": {"add": f"{folder}/tools.py:add", "python": None},
        "max_turns": 3,
        "rewards": {"accuracy": 1, "turns": {"type": "python", "function": f"{folder}/tools.py:turns", "weight": 0.1}},
        "num_generations": 4,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "max_completion_length": 12,
        "learning_rate": 0.001,
        "max_steps": 4,
        "save_steps": 2,
        "bf16": False,
        "output_dir": str(folder / "run"),
    }
