"""Read completions from token ids. TRL's own text drops special tokens, and with them the tags of some models."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from rewardsmith.answers.completion import REASONING_MARK, TAG, Messages, opens_reasoning
from rewardsmith.errors import InputError

_TEXTS_AT_ONCE = 1000
_ADDED_TOKENS = 16
"""More than a tokenizer adds to a text: its start and end tokens, and a space after each special one."""


def _is_shown(special_token: str) -> bool:
    """Those that mark reasoning, an answer or a tool call belong to the text."""
    is_a_tag = TAG.fullmatch(special_token) or REASONING_MARK.fullmatch(special_token)
    return bool(is_a_tag) or special_token in ("<|channel|>", "<|message|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]")


def load_tokenizer(model: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(model, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"model_name_or_path: cannot load a tokenizer from {model!r}. Check the Hub id or the folder. "
            f"({str(error).strip().splitlines()[0]})"
        ) from None


def load_fast_tokenizer(model: str, revision: str | None) -> Any:
    """The model's tokenizer without transformers, which would import torch."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json", revision)))
    except Exception as error:  # tokenizers raises bare Exception.
        raise InputError(
            f"model_name_or_path: cannot load tokenizer.json from {model!r} ({str(error).strip().splitlines()[0]})."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def model_file(model: str, name: str, revision: str | None) -> Path:
    """One file of a model that is a folder, or on the Hub."""
    from huggingface_hub import hf_hub_download

    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name, revision=revision))


class Decoder:
    def __init__(self, tokenizer: Any, template_options: Mapping[str, Any], stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self.template_options = dict(template_options)
        special = {id_: token.content for id_, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self._hidden = {id_ for id_, text in special.items() if not _is_shown(text)}
        # Without the trainer's list, any hidden token at the very end is taken for the end of the turn.
        self._stops = set(stop_ids) or self._hidden

    def text(self, ids: Sequence[int]) -> str:
        body = ids[:-1] if self.finished(ids) else ids
        shown = [id_ for id_ in body if id_ not in self._hidden]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def finished(self, ids: Sequence[int]) -> bool:
        return bool(ids) and ids[-1] in self._stops

    def render(self, prompt: str | Messages) -> str:
        """The prompt as the model sees it."""
        if isinstance(prompt, str):
            return prompt
        options = {"add_generation_prompt": True, "tokenize": False, **self.template_options}
        try:
            return str(self.tokenizer.apply_chat_template(prompt, **options))
        except TemplateError as error:
            raise InputError(
                f"the chat template cannot render a prompt: {error}. Change chat_template, or drop system_prompt if "
                "the model takes none."
            ) from None

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        text = self.render(prompt)
        add = self._gets_special_tokens(text, isinstance(prompt, str))
        return list(self.tokenizer.encode(text, add_special_tokens=add, verbose=False))

    def prompt_lengths(self, prompts: Sequence[str | Messages]) -> list[int]:
        return self._lengths([self.render(prompt) for prompt in prompts], isinstance(prompts[0], str))

    def fit(self, prompts: Sequence[str | Messages], limit: int) -> Iterator[bool]:
        """Whether each has at most `limit` tokens. Short ASCII text needs no counting: a token takes a character."""
        for start in range(0, len(prompts), _TEXTS_AT_ONCE):
            texts = [self.render(prompt) for prompt in prompts[start : start + _TEXTS_AT_ONCE]]
            unsure = [text for text in texts if len(text) + _ADDED_TOKENS > limit or not text.isascii()]
            lengths = dict(zip(unsure, self._lengths(unsure, isinstance(prompts[0], str)), strict=True))
            yield from (lengths.get(text, 0) <= limit for text in texts)

    def _lengths(self, texts: list[str], is_plain: bool) -> list[int]:
        add = bool(texts) and self._gets_special_tokens(texts[0], is_plain)
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):  # More than twice as fast.
            backend.no_truncation()
            backend.no_padding()
            return list(map(len, backend.encode_batch_fast(texts, add_special_tokens=add)))
        return [len(self.tokenizer.encode(text, add_special_tokens=add)) for text in texts]

    def _gets_special_tokens(self, text: str, is_plain: bool) -> bool:
        """As in TRL: only plain text that lacks the start token."""
        start = self.tokenizer.bos_token
        return is_plain and not (start and text.startswith(start))

    def starts_in_reasoning(self, prompt: str | Messages | None) -> bool:
        return opens_reasoning(self.render(prompt) if prompt and self.tokenizer.chat_template else prompt)
