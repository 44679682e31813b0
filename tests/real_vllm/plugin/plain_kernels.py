"""A vLLM plugin for tests: plain PyTorch for the few CPU kernels that vLLM's wheel on PyPI leaves out.

The server, scheduler, paged cache, models, LoRA, weight loading and logits processing stay vLLM's own.
"""

import os

import torch
from torch.nn.functional import scaled_dot_product_attention


def register():
    if os.environ.get("VLLM_TARGET_DEVICE") != "cpu":
        return
    from vllm import _custom_ops as ops
    from vllm.distributed.weight_transfer import nccl_engine
    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler
    from vllm.v1.worker.block_table import BlockTable
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1)
    BlockTable.compute_slot_mapping = map_slots
    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = store
    ops.cpu_attention_with_kv_cache = attend
    RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
    TopKTopPSampler.forward_cpu = TopKTopPSampler.forward_native
    CPUModelRunner.sample_tokens = without_rewinding(CPUModelRunner.sample_tokens)
    nccl_engine.worker_init_process_group = join_as_worker
    nccl_engine.packed_nccl_broadcast_consumer = receive


def without_rewinding(sample_tokens):
    """vLLM samples in the middle of a chunked prompt too, and then rewinds its generator, which only a GPU's can do."""

    def sample_with_those_generators_aside(runner, *arguments, **options):
        generators = runner.input_batch.generators
        aside = {index: generators.pop(index) for index in list(generators) if runner.discard_request_mask.np[index]}
        try:
            return sample_tokens(runner, *arguments, **options)
        finally:
            generators.update(aside)

    return sample_with_those_generators_aside


def map_slots(table, requests, starts, positions):
    request, size = torch.repeat_interleave(starts[: requests + 1].diff().long()), table.block_size
    positions = positions[: len(request)]
    table.slot_mapping.gpu[: len(request)] = table.block_table.gpu[request, positions // size] * size + positions % size


def store(key, value, key_cache, value_cache, slots, isa, **_):
    """A cache is [block, head, position, feature]."""
    size = key_cache.shape[2]
    key_cache[slots // size, :, slots % size] = key[: len(slots)]
    value_cache[slots // size, :, slots % size] = value[: len(slots)]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **options):
    """Causal attention. Requests with equally many new tokens go together."""
    assert options["causal"] and options["sliding_window"] == -1 and not options["softcap"]
    assert options["alibi_slopes"] is None and options["s_aux"] is None
    size, counts = key_cache.shape[2], query_start_loc.diff()
    for count in counts.unique().tolist():
        requests = (counts == count).nonzero()[:, 0]
        lengths, offsets = seq_lens[requests, None], torch.arange(count)
        tokens = query_start_loc[requests, None] + offsets
        past = torch.arange(int(lengths.max()))
        held = torch.minimum(past, lengths - 1)  # Padding must not read slots that were never written.
        blocks = block_table[requests[:, None], held // size]
        keys, values = (cache[blocks, :, held % size].transpose(1, 2) for cache in (key_cache, value_cache))
        visible = past <= (lengths - count + offsets)[..., None]
        output[tokens] = scaled_dot_product_attention(
            query[tokens].transpose(1, 2), keys, values, visible[:, None], scale=scale, enable_gqa=True
        ).transpose(1, 2)


def join_as_worker(info, parallel_config):
    rank = info.rank_offset + parallel_config.data_parallel_index
    return Channel(info.master_address, info.master_port, rank, info.world_size)


class Channel:
    """In place of NCCL, from a trainer to each replica: tensors cross the store that NCCL's ranks meet in."""

    def __init__(self, host, port, rank, world_size):
        from vllm.distributed.utils import StatelessProcessGroup

        self.group = StatelessProcessGroup.create(host, port, rank, world_size)

    def destroy(self):
        pass


def send(iterator, group, **_):
    for _, tensor in iterator:
        group.group.broadcast_obj(tensor.detach().clone(), src=0)


def receive(iterator, group, post_unpack_func, **_):
    for name, announced in iterator:
        tensor = group.group.broadcast_obj(None, src=0)
        assert (list(tensor.shape), tensor.dtype) == (list(announced[0]), announced[1])
        post_unpack_func([(name, tensor)])


def patch_trainer():
    """Call this in the trainer's process, for vllm_mode: server without LoRA."""
    from trl.generation import vllm_client

    vllm_client.VLLMClient._check_weight_transfer = lambda client, device: device
    vllm_client.open_trainer_endpoint = lambda info: Channel(
        info["master_address"], info["master_port"], 0, info["world_size"]
    )
    vllm_client.packed_nccl_broadcast_producer = send


def patch_async_trainer():
    """Call this in the async trainer's process. It loads a FlashAttention kernel, which has no CPU build."""
    from trl.trainer import async_grpo_trainer

    async_grpo_trainer._flash_attn = lambda _: FlashAttention
    async_grpo_trainer.get_peak_flops_per_device = lambda *_: None


class FlashAttention:
    @staticmethod
    def flash_attn_varlen_func(query, key, value, cu_seqlens_q, cu_seqlens_k, softmax_scale, **_):
        from rewardsmith.generation.local.attention import attend_causally

        def pieces(packed, ends):
            return packed.transpose(0, 1)[None].split(ends.diff().tolist(), dim=2)

        rows = zip(pieces(query, cu_seqlens_q), pieces(key, cu_seqlens_k), pieces(value, cu_seqlens_k), strict=True)
        return torch.cat([attend_causally(*row, None, scale=softmax_scale) for row in rows], dim=2)[0].transpose(0, 1)
