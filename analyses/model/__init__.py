"""One adapter for Hugging Face causal language models."""

from analyses.model.adapter import Model
from analyses.model.loading import load_model

__all__ = ["Model", "load_model"]
