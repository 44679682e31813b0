from collections import Counter

import pytest
import torch
from fixed_rollouts import PROMPTS, build, generate, save_model
from trl import GRPOTrainer

from rewardsmith.generation.local.decode import Memory, Start, decode
from rewardsmith.generation.local.support import ARCHITECTURES
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

GREEDY = {"do_sample": False, "eos_token_id": [1, 9]}


@pytest.fixture
def both(tmp_path):
    """Stock TRL's completions of these prompts, and ours."""

    def both(architecture, prompts, **keys):
        model, completions = save_model(tmp_path, architecture), []
        for kind in (GRPOTrainer, PackedGRPOTrainer):
            trainer = build(kind, model, tmp_path, **keys)
            trainer.eos_token_ids = [1, 9]
            trainer.generation_config.eos_token_id = [1, 9]
            completions.append(generate(trainer, prompts))
        assert trainer.decodes
        return completions

    return both


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_generation_equals_generate(both, architecture):
    stock, ours = both(architecture, PROMPTS + PROMPTS[3:7], generation_kwargs=GREEDY, max_completion_length=20)
    assert ours == stock


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"lora": True}, {}),
        ({"repetition_penalty": 1.7}, {}),
        ({"max_completion_length": 1}, {}),
        ({}, {"min_new_tokens": 4, "no_repeat_ngram_size": 2, "suppress_tokens": [12], "bad_words_ids": [[7, 8]]}),
    ],
)
def test_it_does_with_lora_and_with_options_that_read_the_sequence(both, monkeypatch, keys, options):
    monkeypatch.setattr("rewardsmith.generation.local.decode._PREFILL_TOKENS", 40)
    stock, ours = both("llama", PROMPTS, generation_kwargs=GREEDY | options, **keys)
    assert ours == stock
    assert len(set(map(len, ours))) > 1 or keys == {"max_completion_length": 1}


@pytest.mark.parametrize("keys", [{}, {"temperature": 1.5, "top_k": 6}, {"top_p": 0.7}, {"min_p": 0.3}])
def test_sampled_pairs_of_tokens_have_trls_distribution(both, keys):
    stock, ours = (
        Counter(map(tuple, each)) for each in both("llama", PROMPTS[2:3] * 20_000, max_completion_length=2, **keys)
    )
    cells = [cell for cell in stock | ours if stock[cell] + ours[cell] >= 10]
    chi_square = sum((stock[cell] - ours[cell]) ** 2 / (stock[cell] + ours[cell]) for cell in cells)
    assert len(cells) > 4
    assert chi_square < len(cells) + 4 * (2 * len(cells)) ** 0.5


def test_prompts_are_read_once_finished_rows_leave_and_the_weights_keep_their_precision(tmp_path):
    trainer, shapes, dtypes = build(PackedGRPOTrainer, save_model(tmp_path, "llama"), tmp_path, bf16=True), [], set()
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}

    def note(module, inputs, output):
        shapes.append(tuple(inputs[0].shape))
        dtypes.add(output.dtype)

    trainer.model.get_input_embeddings().register_forward_hook(note)
    completions = generate(trainer, ["0 1 2"] * 40 + ["3 4"] * 40)
    assert shapes == [(1, 5), *((sum(len(each) > step for each in completions), 1) for step in range(1, 9))]
    assert (shapes[-1][0] < 80, dtypes) == (True, {torch.bfloat16})
    assert all(torch.equal(weight, before[name]) for name, weight in trainer.model.named_parameters())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_going_on_from_memory_equals_reading_the_history_again(tmp_path, architecture):
    trainer = build(PackedGRPOTrainer, save_model(tmp_path, architecture), tmp_path, generation_kwargs=GREEDY)

    @torch.no_grad()
    def run(starts):
        ended = decode(trainer.model, starts, trainer.generation_config, [1], lambda ids: False)
        return [turn for _, *turn in sorted(ended, key=lambda turn: turn[0])]

    first = [Start(list(range(3, 5 + 2 * row)), 2 + row, Memory(seed=0)) for row in range(6)]
    later = [
        Start([*start.ids, *ids, *range(10, 18 - len(ids))], 9, memory)
        for start, (ids, memory) in zip(first, run(first), strict=True)
    ]
    afresh = [start._replace(memory=None) for start in later]
    assert [ids for ids, _ in run([*later, afresh[0]._replace(ids=[5])])][:-1] == [ids for ids, _ in run(afresh)]
