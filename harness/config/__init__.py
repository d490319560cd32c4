"""From a study's name and Hydra overrides to a typed `Study`."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

PACKAGED = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""The shipped configs: inside the package in a wheel, and beside it in a checkout."""
