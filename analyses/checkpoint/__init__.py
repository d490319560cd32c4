"""What can be known of a model without its weights."""

from analyses.checkpoint.description import Description, describe
from analyses.checkpoint.encoder import Encoder, load_encoder

__all__ = ["Description", "Encoder", "describe", "load_encoder"]
