"""Writes several files of a folder, so that after any crash either all or none are there."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

STAGING = ".staging"
COMMITTED = ".committed"


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """An empty content removes the file. The caller is the folder's only writer."""
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            with (staging / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        staging.rename(folder / COMMITTED)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    finish(folder)


def finish(folder: Path) -> None:
    """Moves committed files into place. Anyone may call it, any number of times."""
    committed = folder / COMMITTED
    if committed.is_symlink() or not committed.is_dir():
        return
    for source in sorted(committed.rglob("*")):
        target = folder / source.relative_to(committed)
        if source.is_dir() or not target.resolve().is_relative_to(folder.resolve()):
            continue
        # A reader may be finishing the same transaction.
        with suppress(FileNotFoundError):
            if source.stat().st_size:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            else:
                target.unlink(missing_ok=True)
                source.unlink()
    shutil.rmtree(committed, ignore_errors=True)
