"""Models that read a text and give one number for it: a local judge, and a reward model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import torch
import transformers

from rewardsmith.answers.completion import Messages, message_text
from rewardsmith.errors import InputError, first_line

Encoded = Mapping[str, Sequence[int]]
"""A tokenizer's output for one text, without padding."""

_TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16384}
_NO_LIMIT = 10**9


class Reader:
    """Reads texts in batches of about equal length."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self.tokenizer = tokenizer
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context_length = int(min(positions or _NO_LIMIT, tokenizer.model_max_length, _NO_LIMIT))
        # A classifier finds a text's last token by the padding that its config names.
        self._pad_id = getattr(model.config.get_text_config(), "pad_token_id", None)

    def read(self, texts: Sequence[Encoded]) -> list[float | None]:
        """Return a number for each text, or None for one that is longer than the model's context."""
        lengths = [len(text["input_ids"]) for text in texts]
        numbers: list[float | None] = [None] * len(texts)
        for batch in self._batches(lengths):
            with torch.inference_mode():
                found = self._numbers(self._padded([texts[index] for index in batch]))
            for index, number in zip(batch, found.tolist(), strict=True):
                numbers[index] = number
        return numbers

    def _numbers(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        raise NotImplementedError

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        fitting = [index for index, length in enumerate(lengths) if length <= self.context_length]
        fitting.sort(key=lambda index: -lengths[index])
        budget = _TOKENS_PER_BATCH.get(self.model.device.type, _TOKENS_PER_BATCH["cpu"])
        start = 0
        while start < len(fitting):
            size = 1 if self._pad_id is None else max(budget // lengths[fitting[start]], 1)
            yield fitting[start : start + size]
            start += size

    def _padded(self, texts: Sequence[Encoded]) -> dict[str, torch.Tensor]:
        inputs = {}
        for name in texts[0]:
            rows = [torch.tensor(text[name]) for text in texts]
            padding = (self._pad_id or 0) if name == "input_ids" else 0
            padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)
            inputs[name] = padded.to(self.model.device)
        return inputs


class YesNoModel(Reader):
    """Its number is the chance that a reply begins with "yes", given that it begins with that or with "no"."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self._pad_id = self._pad_id or 0
        yes, no = self._first_tokens("yes"), self._first_tokens("no")
        self._yes, self._no = list(yes - no), list(no - yes)
        if not (self._yes and self._no):
            raise InputError('its tokenizer does not tell "yes" from "no". Choose another judge.')

    def encode(self, question: str) -> Encoded:
        if self.tokenizer.chat_template:
            messages = [{"role": "user", "content": question}]
            text = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            return _encode(self.tokenizer, text, add_special_tokens=False)
        return _encode(self.tokenizer, question if self.model.config.is_encoder_decoder else f"{question}\nAnswer:")

    def _first_tokens(self, word: str) -> set[int]:
        spellings = (word, word.title(), f" {word}", f" {word.title()}")
        return {self.tokenizer.encode(spelling, add_special_tokens=False)[0] for spelling in spellings}

    def _numbers(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        mask = inputs["attention_mask"]
        given = {"input_ids": inputs["input_ids"], "attention_mask": mask, "use_cache": False}
        if self.model.config.is_encoder_decoder:
            start = torch.full_like(mask[:, :1], self.model.generation_config.decoder_start_token_id)
            logits = self.model(**given, decoder_input_ids=start).logits[:, 0]
        else:
            ends, end_of_row = torch.unique(mask.sum(dim=1) - 1, return_inverse=True)
            logits = self.model(**given, logits_to_keep=ends).logits[torch.arange(len(mask)), end_of_row]
        logits = logits.float()
        return torch.sigmoid(logits[:, self._yes].logsumexp(dim=1) - logits[:, self._no].logsumexp(dim=1))


class Classifier(Reader):
    """Its number is the logit of a model with one label, or else the chance of the chosen label."""

    def __init__(self, model: Any, tokenizer: Any, label: str | None) -> None:
        super().__init__(model, tokenizer)
        labels = {name: index for index, name in model.config.id2label.items()}
        if (label or len(labels) > 1) and label not in labels:
            raise InputError(f"the model has the labels {', '.join(labels)}. Set `label` to the one to reward.")
        self._label = labels[label] if len(labels) > 1 else None

    def encode(self, prompt: Messages, response: str) -> Encoded:
        """A chat model reads the conversation in its template, and any other the prompt and the response as a pair."""
        if self.tokenizer.chat_template:
            messages = [*prompt, {"role": "assistant", "content": response}]
            text = self.tokenizer.apply_chat_template(messages, tokenize=False)
            return _encode(self.tokenizer, text, add_special_tokens=False)
        asked = "\n".join(message_text(message) for message in prompt if message.get("role") != "system")
        return _encode(self.tokenizer, asked, response) if asked else _encode(self.tokenizer, response)

    def _numbers(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        logits: torch.Tensor = self.model(**inputs).logits.float()
        return logits[:, 0] if self._label is None else logits.softmax(dim=1)[:, self._label]


@cache
def load_yes_no_model(name: str, device: str | None) -> YesNoModel:
    config = _from_pretrained(transformers.AutoConfig, name)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    return YesNoModel(*_load(kind, name, device, "a language model"))


@cache
def load_classifier(name: str, device: str | None, label: str | None) -> Classifier:
    kind = transformers.AutoModelForSequenceClassification
    model, tokenizer = _load(kind, name, device, "a sequence classifier")
    return Classifier(model, tokenizer, label)


def _load(kind: Any, name: str, device: str | None, wanted: str) -> tuple[Any, Any]:
    if device is None:
        device = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    dtype = torch.float32 if device == "cpu" else "auto"
    model, loading = _from_pretrained(kind, name, dtype=dtype, output_loading_info=True)
    if loading["missing_keys"]:
        raise InputError(
            f"{name} is not {wanted}: it has no weights for {min(loading['missing_keys'])}, so its scores would be "
            "random. Choose another model."
        )
    try:
        model = model.to(device).eval()
    except (RuntimeError, AssertionError) as error:  # A build of torch without CUDA asserts.
        raise InputError(f"cannot put {name} on the device {device!r}: {error}") from None
    return model, _from_pretrained(transformers.AutoTokenizer, name)


def _from_pretrained(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"cannot load the model {name!r}. Check the Hub id or the folder. ({cause})") from None


def _encode(tokenizer: Any, *texts: str, add_special_tokens: bool = True) -> Encoded:
    return dict(tokenizer(*texts, add_special_tokens=add_special_tokens, return_attention_mask=True, verbose=False))
