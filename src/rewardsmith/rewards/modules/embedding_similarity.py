"""The `embedding_similarity` reward, which compares the answer's meaning with the gold's."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rewardsmith.answers.completion import is_messages, read_completion
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError
from rewardsmith.installation import install_command
from rewardsmith.options import Location
from rewardsmith.rewards.base import Grade
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import GoldReward

# The encoder reads a fixed number of tokens, so tokenizing more text than could fill them is wasted.
_CHARACTERS_PER_TOKEN = 32


class EmbeddingSimilarity(GoldReward):
    """The cosine similarity of the answer's and the gold's embeddings, from 0 to 1.

    Columns: `answer`, else `solution`.
    """

    type = "embedding_similarity"

    model: Location = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model: a Hub id or a folder."""
    device: str = "cpu"
    """The torch device that the model runs on, such as `cuda:0`."""

    @property
    def resource(self) -> str:
        return "encoder"

    def prepare(self) -> None:
        _encoder(self.model, self.device)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        text = _as_text(self.gold(row))
        return [text] if text else []

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        pairs = [(episode.completion.answer_text, _as_text(self.gold(episode.row))) for episode in episodes]
        texts = []
        for answer, gold in pairs:
            if answer and gold:
                texts += [answer, gold]
        vectors = self._embed(texts)
        return [_grade_pair(answer, gold, vectors) for answer, gold in pairs]

    def _embed(self, texts: Sequence[str]) -> dict[str, Any]:
        """Return a unit vector for each distinct text."""
        encoder = _encoder(self.model, self.device)
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return {}
        most_characters = _CHARACTERS_PER_TOKEN * (encoder.max_seq_length or 8192)
        readable = [text[:most_characters].encode(errors="replace").decode() for text in distinct]
        vectors = encoder.encode(readable, normalize_embeddings=True, show_progress_bar=False)
        return dict(zip(distinct, vectors, strict=True))


def _grade_pair(answer: str, gold: str, vectors: Mapping[str, Any]) -> Grade:
    if not gold:
        return Grade(None, "the row has no gold")
    if not answer:
        return Grade(0.0, "no single final answer")
    # Rounding drops float32 noise, which would otherwise rank equal answers. The floor of 0 keeps an empty answer from
    # beating a wrong one.
    similarity = round(float(vectors[answer] @ vectors[gold]), 5)
    return Grade(max(0.0, min(similarity, 1.0)), f"similarity {similarity:.3f}")


def _as_text(gold: Any) -> str:
    """Return the answer in a gold, which may be a whole completion. An empty cell gives an empty text."""
    is_nan = gold != gold
    if gold is None or is_nan:
        return ""
    return read_completion(gold if is_messages(gold) else str(gold)).answer_text


@cache
def _encoder(model: str, device: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            f"embedding_similarity needs sentence-transformers. Run: {install_command('embeddings')}"
        ) from None
    try:
        return SentenceTransformer(model, device=device)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot load the embedding model {model!r} on {device}: {error}") from None
