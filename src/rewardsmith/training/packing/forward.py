"""Run the model on the rows of a micro-batch that need it, packed or padded, and score their completions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from trl.trainer.utils import flush_left

from rewardsmith.generation.local.attention import Attention, own_attention
from rewardsmith.training.packing.layout import Packing, unpadded_pairs
from rewardsmith.training.packing.padding import Trim
from rewardsmith.training.packing.plan import Plan
from rewardsmith.training.packing.varlen import VarlenAttention


@dataclass(frozen=True)
class Rows:
    """Prompts padded on the left, each followed by a completion that is padded on the right."""

    input_ids: Tensor
    attention_mask: Tensor
    scored: Tensor
    """Which tokens of the completions to score. It is as wide as they are."""
    candidates: Tensor | None = None
    """vLLM's sampling mask."""

    def __getitem__(self, rows: slice | Tensor) -> "Rows":
        candidates = None if self.candidates is None else self.candidates[rows]
        return Rows(self.input_ids[rows], self.attention_mask[rows], self.scored[rows], candidates)

    @property
    def width(self) -> int:
        return self.scored.size(1)


class Scores(NamedTuple):
    """The first two have the shape of `Rows.scored`, and are 0 where that is false."""

    logps: Tensor
    entropies: Tensor | None
    auxiliary_loss: Tensor | None


class _Call(NamedTuple):
    """The keywords of a forward pass, and the index of the hidden states that predict the scored tokens."""

    keywords: dict[str, Any]
    predicting: Any


def score_completions(model: Any, base: Any, rows: Rows, plan: Plan, with_auxiliary_loss: bool) -> Scores:
    """Score by TRL's head. `model` is called, with whatever wraps it, and `base` is the transformers model inside."""
    scored = rows.scored
    if not scored.any():
        rows = _with_one_token_to_score(rows, keeps_shape=with_auxiliary_loss or plan.trim is Trim.NOTHING)
    if with_auxiliary_loss:
        call = _padded_call(base, rows, Trim.NOTHING)
    else:
        rows = rows[rows.scored.any(dim=1)]
        call = _packed_call(base, rows, plan) or _padded_call(base, rows, plan.trim)

    keywords = call.keywords | {"shift_labels": rows.input_ids[:, -rows.width :][rows.scored][None]}
    if rows.candidates is not None:
        keywords["support_ids"] = rows.candidates[rows.scored][None]
    if hasattr(base.config.get_text_config(), "output_router_logits"):
        keywords["output_router_logits"] = with_auxiliary_loss
    with _keeping_only(base.base_model, call.predicting):
        outputs = model(**keywords, fused_lm_head=True)

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(scored.shape).masked_scatter(scored.to(values.device), values[0])

    entropies = None if outputs.entropy is None else spread(outputs.entropy)
    return Scores(spread(outputs.log_probs), entropies, outputs.aux_loss)


def _with_one_token_to_score(rows: Rows, keeps_shape: bool) -> Rows:
    """With nothing to score, the model still runs: ranks must stay in step, and the optimizer needs gradients of 0."""
    if keeps_shape:
        scored = torch.zeros_like(rows.scored)
        scored[0, 0] = True
        return replace(rows, scored=scored, candidates=None)
    ones = rows.input_ids.new_ones(1, 2)
    return Rows(ones - 1, ones, scored=ones[:, 1:].bool())


def _packed_call(base: Any, rows: Rows, plan: Plan) -> _Call | None:
    """Return None where the model's own attention is the better choice."""
    if not plan.packs:
        return None
    pairs = unpadded_pairs(rows.input_ids, rows.attention_mask, rows.width)
    packing = Packing(pairs)
    if not _is_worth_packing(packing, [len(prompt + completion) for prompt, completion in pairs], base.config, plan):
        return None
    attention: Attention = packing.attend_piece_by_piece
    if plan.kernel:
        attention = VarlenAttention(plan.kernel, packing)
    keywords = {
        "input_ids": rows.input_ids.new_tensor([packing.tokens]),
        "position_ids": rows.input_ids.new_tensor([packing.positions]),
        **own_attention(base, attention),
    }
    first_completion = sum(packing.sizes[: packing.prompt_count])
    is_scored = rows.scored[rows.attention_mask[:, -rows.width :].bool()]  # A tool's tokens are not.
    return _Call(keywords, (0, first_completion + is_scored.nonzero()[:, 0]))


def _is_worth_packing(packing: Packing, lengths: list[int], config: Any, plan: Plan) -> bool:
    """Packing wins wherever TRL would need a mask. Without one, SDPA takes its fastest kernel."""
    if max(packing.sizes) == 1:
        return False  # FlashAttention would take this for decoding.
    window = getattr(config, "sliding_window", None)
    if min(lengths) < max(lengths) or (window and window < max(lengths)):
        return True
    unshared = sum(lengths) - len(lengths)
    if plan.kernel and plan.kernel.is_pytorchs:
        # On recent GPUs that kernel is cuDNN's, which is faster than PyTorch's variable-length one.
        return len(packing.tokens) <= unshared / 2
    return len(packing.tokens) <= unshared * 0.8  # Joining each completion's keys to its prompt's has a cost too.


def _padded_call(base: Any, rows: Rows, trim: Trim) -> _Call:
    """Call the model as TRL does, with the attention that the recipe names."""
    ids, mask = rows.input_ids, rows.attention_mask
    is_scored = torch.zeros_like(mask)
    is_scored[:, -rows.width :] = rows.scored
    if trim is Trim.BOTH_SIDES:
        mask, ids, is_scored = flush_left(mask, ids, is_scored)
    elif trim is Trim.RIGHT:
        end = int(mask.any(dim=0).nonzero()[-1]) + 1
        mask, ids, is_scored = mask[:, :end], ids[:, :end].contiguous(), is_scored[:, :end]
    if trim is Trim.BOTH_SIDES and base.config._attn_implementation == "sdpa":
        # No token sees the padding after it, and a mask would keep SDPA from its causal kernels.
        mask = torch.ones_like(mask)
    row_numbers, columns = is_scored.cpu().nonzero(as_tuple=True)
    # Columns count from the end, because an adapter may put tokens of its own in front.
    return _Call({"input_ids": ids, "attention_mask": mask}, (row_numbers, columns - 1 - ids.size(1)))


@contextmanager
def _keeping_only(backbone: Any, index: Any) -> Iterator[None]:
    """Within the block, the model's head gets only these hidden states, as one row."""

    def keep(module: Any, inputs: Any, outputs: Any) -> None:
        outputs.last_hidden_state = outputs.last_hidden_state[index][None]

    with backbone.register_forward_hook(keep):
        yield
