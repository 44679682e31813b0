"""Find out what an OpenAI-compatible server is, and refuse one whose replies would give wrong figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rewardsmith.episodes import Conversation, Prompt, Turn
from rewardsmith.errors import EndpointError, PromptRefusedError
from rewardsmith.generation.endpoint import EndpointPolicy
from rewardsmith.generation.policy import TurnRequest

if TYPE_CHECKING:
    from rewardsmith.generation.client import Client

_NO_SUCH_MODEL = "no-such-model"
_HOT = 2.0
"""The highest temperature that OpenAI's protocol allows. At it, even a very sure model varies."""
_PROBE_TOKENS = 32
_PROBE_PROMPTS = 8


def software_of(client: "Client", model: str) -> str:
    """Return who the server says owns its models, such as "vllm" or "llamacpp", or "" if it does not say.

    A server that does not list the model, and answers to any name, is refused: its replies would be another model's.
    """
    listed = client.models()
    names = [entry["id"] for entry in listed]
    if listed and model not in names and _answers_to_any_name(client):
        raise client.error(
            f"the server has no model {model!r}, and would answer with another. Pass --model with one of: "
            f"{', '.join(names[:10])}."
        )
    return str(listed[0].get("owned_by") or "") if listed else ""


def check_that_it_samples(policy: EndpointPolicy, prompts: Sequence[Prompt]) -> None:
    """Refuse a server that ignores the temperature. Its samples would all be equal, and pass@k would be pass@1."""
    hot = replace(
        policy.sampling,
        max_completion_length=_PROBE_TOKENS,
        temperature=_HOT,
        top_p=1.0,
        top_k=None,
        min_p=None,
        generation_kwargs=None,
    )
    probe = replace(policy, sampling=hot)
    compared = 0
    for prompt in prompts[:_PROBE_PROMPTS]:
        try:
            first, second = _sample(probe, prompt), _sample(probe, prompt)
        except PromptRefusedError:
            continue  # If the recipe's own requests are refused too, they will say why.
        if (first.text, first.token_ids) != (second.text, second.token_ids):
            return
        compared += 1
    if compared:
        raise policy.client.error(
            f"the server does not sample: it repeats its replies even at temperature {_HOT:g}, so all samples of a "
            "prompt would be equal. Switch sampling on there (for `transformers serve`, with do_sample in the "
            "model's generation_config.json), or use another server."
        )


def _sample(policy: EndpointPolicy, prompt: Prompt) -> Turn:
    request = TurnRequest(Conversation(prompt))
    policy.generate([request], greedy=False)
    return request.turn.result()


def _answers_to_any_name(client: "Client") -> bool:
    request: dict[str, Any] = {"model": _NO_SUCH_MODEL, "prompt": "1", "max_tokens": 1}
    try:
        client.post("completions", request)
    except EndpointError:
        return False
    return True
