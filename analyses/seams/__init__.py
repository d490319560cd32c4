"""Where a model's layers fall into blocks, and how sure that is."""

import lazy_loader

# Segmenting a published matrix needs no torch, so names resolve on first use, from __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
