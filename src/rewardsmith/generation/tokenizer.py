"""Turn prompts into token ids, and a model's token ids into its turn.

We decode for ourselves because TRL's text drops all special tokens, and with them the tags of some models.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from rewardsmith.answers.completion import REASONING_MARK, TAG, message_text, opens_reasoning
from rewardsmith.cache import key_of
from rewardsmith.episodes import Prompt, Trace, Turn
from rewardsmith.errors import InputError, first_line
from rewardsmith.generation.stop_strings import through_first_stop

_TEXTS_AT_ONCE = 1000
_ADDED_TOKENS = 16
"""More than a tokenizer adds to a text: its start and end tokens, and a space after each special one."""
_STRUCTURE_TOKENS = ("<|channel|>", "<|message|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]")


class ChatTokenizer:
    """A transformers tokenizer, with the options for its chat template and what ends a turn."""

    def __init__(
        self,
        tokenizer: Any,
        template_options: Mapping[str, Any],
        stop_ids: Iterable[int] = (),
        stop_strings: Sequence[str] = (),
    ) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A processor has its tokenizer inside.
        self.template_options = dict(template_options)
        self.stop_strings = tuple(stop_strings)
        added = self.tokenizer.added_tokens_decoder
        self._hidden = {id_ for id_, token in added.items() if token.special and not _is_shown(token.content)}
        # Without the trainer's list, any hidden token at the very end is taken for the end of the turn.
        self._stops = set(stop_ids) or self._hidden

    @cached_property
    def identity(self) -> str:
        """It changes with anything that decides how many tokens a prompt has."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        vocabulary = backend.to_str() if backend else sorted(self.tokenizer.get_vocab().items())
        template = self.tokenizer.chat_template, self.template_options, self.tokenizer.special_tokens_map
        return key_of(vocabulary, template)

    @cached_property
    def control_tokens(self) -> list[str]:
        """The text of each token that has a meaning of its own. Not all are special: Qwen's `<tool_call>` is not."""
        added = self.tokenizer.added_tokens_decoder.values()
        texts = [token.content for token in added if token.special or token.content.startswith(("<", "["))]
        return [text for text in texts if len(text) > 1]

    def with_stops(self, stop_ids: Iterable[int]) -> "ChatTokenizer":
        return ChatTokenizer(self.tokenizer, self.template_options, stop_ids, self.stop_strings)

    def turn(self, prompt: Prompt, ids: Sequence[int], trace: Trace | None = None) -> Turn:
        """Read the ids that the model wrote after a prompt. Those past a stop string are dropped."""
        return self.read(ids, self.starts_in_reasoning(prompt), trace)

    def read(self, ids: Sequence[int], opened: bool, trace: Trace | None) -> Turn:
        """Like `turn`, where it is known whether the ids begin inside the reasoning."""
        if not self._holds_a_stop_string(ids):
            return Turn(self.text(ids), finished=self.finished(ids), opened=opened, token_ids=ids, trace=trace)
        length = bisect_left(range(len(ids)), True, key=lambda length: self._holds_a_stop_string(ids[:length]))
        text = self.text(ids[:length])
        # The token that completes a stop string may extend beyond it.
        text = through_first_stop(text, self.stop_strings) or text
        return Turn(text, opened=opened, token_ids=ids[:length], trace=trace and trace.first(length))

    def has_just_stopped(self, ids: Sequence[int]) -> bool:
        """Whether the last few ids complete a stop string. A token holds at least one byte of it."""
        longest = max((len(stop.encode()) for stop in self.stop_strings), default=0)
        return self._holds_a_stop_string(ids[-longest - 1 :])

    def _holds_a_stop_string(self, ids: Sequence[int]) -> bool:
        if not self.stop_strings:
            return False
        text = self.text_with_all_tokens(ids)
        return any(stop in text for stop in self.stop_strings)

    def text_with_all_tokens(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def recognizes(self, prompt_ids: Sequence[int], prompt: Prompt) -> bool:
        """Whether a server's ids for a prompt are in this vocabulary. Its chat template may differ from ours."""
        if max(prompt_ids) >= len(self.tokenizer):
            return False
        last_message = prompt if isinstance(prompt, str) else message_text(prompt[-1])
        as_we_read_it = self.text_with_all_tokens(self.encode(last_message.strip()))
        return "".join(as_we_read_it.split()) in "".join(self.text_with_all_tokens(prompt_ids).split())

    def text(self, ids: Sequence[int]) -> str:
        body = ids[:-1] if self.finished(ids) else ids
        shown = [id_ for id_ in body if id_ not in self._hidden]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def finished(self, ids: Sequence[int]) -> bool:
        return bool(ids) and ids[-1] in self._stops

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def render(self, prompt: Prompt, **options: Any) -> str:
        """Return the prompt as the model sees it. `options` are for the template, such as `tools`."""
        if isinstance(prompt, str):
            return prompt
        options = {"add_generation_prompt": True, "tokenize": False, **self.template_options, **options}
        try:
            return str(self.tokenizer.apply_chat_template(prompt, **options))
        except TemplateError as error:
            raise InputError(
                f"the chat template cannot render a prompt: {error}. Change chat_template, or drop system_prompt if "
                "the model takes none."
            ) from None

    def starts_in_reasoning(self, prompt: Prompt) -> bool:
        if prompt and self.tokenizer.chat_template:
            prompt = self.render(prompt)
        return opens_reasoning(prompt)

    def prompt_ids(self, prompt: Prompt, **options: Any) -> list[int]:
        text = self.render(prompt, **options)
        adds_special = self._gets_special_tokens(text, isinstance(prompt, str))
        return list(self.tokenizer.encode(text, add_special_tokens=adds_special, verbose=False))

    def prompt_lengths(self, prompts: Sequence[Prompt]) -> list[int]:
        return self._lengths([self.render(prompt) for prompt in prompts], isinstance(prompts[0], str))

    def fit(self, prompts: Sequence[Prompt], limit: int) -> Iterator[bool]:
        """Say whether each prompt has at most `limit` tokens."""
        for start in range(0, len(prompts), _TEXTS_AT_ONCE):
            texts = [self.render(prompt) for prompt in prompts[start : start + _TEXTS_AT_ONCE]]
            # Short ASCII text needs no counting, since a token takes at least one character.
            unsure = [text for text in texts if len(text) + _ADDED_TOKENS > limit or not text.isascii()]
            lengths = dict(zip(unsure, self._lengths(unsure, isinstance(prompts[0], str)), strict=True))
            for text in texts:
                yield lengths.get(text, 0) <= limit

    def _lengths(self, texts: list[str], is_plain: bool) -> list[int]:
        adds_special = bool(texts) and self._gets_special_tokens(texts[0], is_plain)
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if not backend:
            return [len(self.tokenizer.encode(text, add_special_tokens=adds_special)) for text in texts]
        # The Rust tokenizer by itself is more than twice as fast.
        backend.no_truncation()
        backend.no_padding()
        return list(map(len, backend.encode_batch_fast(texts, add_special_tokens=adds_special)))

    def _gets_special_tokens(self, text: str, is_plain: bool) -> bool:
        """As in TRL, only plain text that lacks the start token gets them."""
        return is_plain and not self.has_start_token(text)

    def has_start_token(self, text: str) -> bool:
        start = self.tokenizer.bos_token
        return bool(start and text.startswith(start))


def _is_shown(special_token: str) -> bool:
    """The special tokens that mark reasoning, an answer or a tool call belong to the text."""
    is_a_tag = TAG.fullmatch(special_token) or REASONING_MARK.fullmatch(special_token)
    return bool(is_a_tag) or special_token in _STRUCTURE_TOKENS


def load_tokenizer(model: str, **options: Any) -> Any:
    """`as_saved=True` takes tokenizer.json as it is. That spares the import of torch, and the fixes for some models."""
    import transformers

    kind: Any = transformers.TokenizersBackend if options.pop("as_saved", False) else transformers.AutoTokenizer
    try:
        return kind.from_pretrained(model, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"model_name_or_path: cannot load a tokenizer from {model!r}. Check the Hub id or the folder. "
            f"({first_line(error)})"
        ) from None


def load_fast_tokenizer(model: str, revision: str | None) -> Any:
    """Load the model's tokenizer without transformers, which would import torch."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json", revision)))
    except Exception as error:  # tokenizers raises bare Exception.
        raise InputError(
            f"model_name_or_path: cannot load tokenizer.json from {model!r} ({first_line(error)})."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def model_file(model: str, name: str, revision: str | None) -> Path:
    """Return the path of one file of a model, which is a folder or on the Hub."""
    from huggingface_hub import hf_hub_download

    if Path(model).is_dir():
        return Path(model, name)
    return Path(hf_hub_download(model, name, revision=revision))
