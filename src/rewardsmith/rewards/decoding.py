"""Read completions from token ids. TRL's own text drops special tokens, and with them the tags of some models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from rewardsmith.answers.completion import TAG, Messages, opens_reasoning
from rewardsmith.errors import InputError


def load_tokenizer(model: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(model, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"model_name_or_path: cannot load a tokenizer from {model!r}. Check the Hub id or the folder. "
            f"({str(error).strip().splitlines()[0]})"
        ) from None


class Decoder:
    def __init__(self, tokenizer: Any, template_options: Mapping[str, Any], stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self.template_options = dict(template_options)
        special = {id_: token.content for id_, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self._hidden = {id_ for id_, text in special.items() if not TAG.fullmatch(text)}
        # Without the trainer's list, any hidden token at the very end is taken for the end of the turn.
        self._stops = set(stop_ids) or self._hidden

    def text(self, ids: Sequence[int]) -> str:
        body = ids[:-1] if self.finished(ids) else ids
        shown = [id_ for id_ in body if id_ not in self._hidden]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))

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

    def prompt_lengths(self, prompts: Sequence[str | Messages]) -> list[int]:
        """Lengths in tokens. As in TRL, only text that lacks the start token gets special tokens added."""
        start = self.tokenizer.bos_token
        add = isinstance(prompts[0], str) and not (start and prompts[0].startswith(start))
        encoded = self.tokenizer([self.render(prompt) for prompt in prompts], add_special_tokens=add, verbose=False)
        return [len(ids) for ids in encoded["input_ids"]]

    def starts_in_reasoning(self, prompt: str | Messages | None) -> bool:
        return opens_reasoning(self.render(prompt) if prompt and self.tokenizer.chat_template else prompt)
