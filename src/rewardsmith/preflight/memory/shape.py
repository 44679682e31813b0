"""The sizes of a model that decide its memory. `training/model_shape.py` reads them from its config."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Adapter:
    """The size of a LoRA adapter."""

    parameters: int
    inputs: int
    """The input widths of the adapted matrices of one layer, added up."""
    widest_output: int
    trains_embeddings: bool


@dataclass(frozen=True)
class ModelShape:
    """Counts are of parameters, and widths are of one token in one layer."""

    parameters: int
    """A tied head counts once."""
    linear_parameters: int
    """Those of the linear layers, without the head. Autocast copies them, and bitsandbytes quantizes them."""
    layer_parameters: int
    """Those of the largest layer."""
    layers: int
    hidden: int
    heads: int
    key_heads: int
    head_width: int
    vocabulary: int
    is_tied: bool
    norms: int
    """How many norms of a layer act on the hidden state."""
    normalizes_heads: bool
    """Whether queries and keys have norms of their own."""
    linear_inputs: int
    """The input widths of the linear layers of one layer, added up."""
    mlp_width: int
    """That of the dense MLP, or of the shared experts."""
    active_experts: int
    expert_width: int
    window: int | None
    """The sliding window of attention, if any layer has one."""
    windowed_layers: int
    positions: int | None
    stored_bytes: int
    """The size of a weight under `dtype: auto`."""
    stored_bits: int | None
    """The bits of a linear layer's weight, if the checkpoint is quantized and stays so."""
    adapter: Adapter | None
    """The recipe's adapter. For a recipe without LoRA, one on all linear layers, if the model can have it."""

    @property
    def query_width(self) -> int:
        return self.heads * self.head_width

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_width

    @property
    def embedding_parameters(self) -> int:
        """The size of the embedding matrix, which is also that of the head."""
        return self.vocabulary * self.hidden
