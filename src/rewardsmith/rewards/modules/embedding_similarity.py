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
    """Where the encoder runs."""

    @property
    def resource(self) -> str:
        return "encoder"

    def prepare(self) -> None:
        _encoder(self.model, self.device)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return [text] if (text := _as_text(self.gold(row))) else []

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        encoder = _encoder(self.model, self.device)
        pairs = [(episode.completion.answer_text, _as_text(self.gold(episode.row))) for episode in episodes]
        texts = list(dict.fromkeys(text for pair in pairs if all(pair) for text in pair))
        reach = _CHARACTERS_PER_TOKEN * (encoder.max_seq_length or 8192)
        readable = [text[:reach].encode(errors="replace").decode() for text in texts]
        encoded = encoder.encode(readable, normalize_embeddings=True, show_progress_bar=False) if texts else []
        vectors = dict(zip(texts, encoded, strict=True))

        def grade_pair(answer: str, gold: str) -> Grade:
            if not gold:
                return Grade(None, "the row has no gold")
            if not answer:
                return Grade(0.0, "no single final answer")
            # Rounding drops float32 noise, which would otherwise rank equal answers. The floor of 0 keeps silence
            # from beating an attempt.
            similarity = round(float(vectors[answer] @ vectors[gold]), 5)
            return Grade(max(0.0, min(similarity, 1.0)), f"similarity {similarity:.3f}")

        return [grade_pair(*pair) for pair in pairs]


def _as_text(gold: Any) -> str:
    if gold is None or gold != gold:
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
