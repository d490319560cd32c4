"""Interpretability analyses: arrays in, typed results out. Layers count from 1."""

import lazy_loader

# Names resolve on first use, from __init__.pyi, so that importing this package imports no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
