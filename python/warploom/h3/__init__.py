"""The attention module of MiniMax H3, on one GPU or across several."""

from ._attention import H3Attention, rope_table
from ._parallel import TensorParallelAttention, UlyssesAttention
from ._projection import Projection

__all__ = ["H3Attention", "Projection", "TensorParallelAttention", "UlyssesAttention", "rope_table"]
