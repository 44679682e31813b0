"""The policy of a model in training that a vLLM server samples from."""

import threading
from collections.abc import Sequence
from functools import cache, partial

from trl.generation.vllm_client import VLLMClient

from rewardsmith.background import in_background
from rewardsmith.generation.local.batch import Batch
from rewardsmith.generation.local.policy import GREEDY
from rewardsmith.generation.policy import TurnRequest
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.training.ranks import on_main_process
from rewardsmith.training.trl_overrides import PackedGRPOTrainer
from rewardsmith.training.vllm_engine import served_context

_REQUESTS_AT_ONCE = 512
"""For each rank. A process can usually open 1,024 files."""
_SAMPLING = (
    "repetition_penalty", "temperature", "top_p", "top_k", "logprobs", "structured_outputs_regex",
    "return_sampling_mask",
)  # fmt: skip
"""What TRL's engine passes on to its client under the same name."""


class ServerPolicy:
    """Sends one request for each completion, which can then be graded as soon as it ends. TRL sends one for all."""

    works_in_batches = False

    def __init__(
        self, trainer: PackedGRPOTrainer, transcriber: Transcriber, capacity: int, positions: int | None
    ) -> None:
        """Every rank must call this."""
        self.engine = trainer.vllm_generation
        self.transcriber = transcriber
        self.capacity = capacity
        trainer.send_weights_to_vllm()
        # The other ranks also wait here until the server has the weights. An adapter has a new name each time.
        url, model = on_main_process(lambda: (self.engine.vllm_client.base_url, self.engine.vllm_client.model))
        self.positions = positions and served_context(url)
        self._client = _client_of(url)
        self._client.model = model
        self._slots = threading.Semaphore(_REQUESTS_AT_ONCE)

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        batch = Batch(requests, self.transcriber, self.engine.max_completion_length, self.positions)
        for index in range(len(batch.contexts)):
            in_background(partial(self._answer, batch, index, greedy))

    def rest(self) -> None:
        """It holds nothing between episodes."""

    def _answer(self, batch: Batch, index: int, greedy: bool) -> None:
        context = batch.contexts[index]
        options = {name: getattr(self.engine, name) for name in _SAMPLING}
        options |= {"min_p": self.engine.min_p or 0.0, "max_tokens": context.max_tokens}
        options["generation_kwargs"] = self.engine.generation_kwargs | (GREEDY if greedy else {})
        try:
            with self._slots:
                output = self._client.generate([context.ids], **options)
            (logprobs,), (candidates,) = output["logprobs"], output.get("sampling_mask", [None])
            sampled = [ranked[0] for ranked in logprobs]
            batch.answer(index, output["completion_ids"][0], logprobs=sampled, candidates=candidates)
        except Exception as error:  # The loop raises it, on the main thread.
            batch.requests[index].turn.set_exception(error)


@cache
def _client_of(url: str) -> VLLMClient:
    from requests.adapters import HTTPAdapter  # It comes with the vllm extra.

    client = VLLMClient(base_url=url)
    retries = client.session.get_adapter(url).max_retries
    client.session.mount(url, HTTPAdapter(max_retries=retries, pool_maxsize=_REQUESTS_AT_ONCE))
    return client
