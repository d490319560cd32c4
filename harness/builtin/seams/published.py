"""A CKA matrix that someone else computed."""

import json
from pathlib import Path

from analyses.errors import BadInput
from analyses.seams.segmentation import Matrix, checked_cka
from harness.builtin.seams import Seams
from prereg.errors import InputError


def read_matrix(analysis: Seams, key: str, path: Path) -> Matrix:
    field = f"analyses.seams.published.{key}"
    try:
        matrix = checked_cka(json.loads(path.read_bytes()))
    except BadInput as error:
        raise InputError(f"{field}: {path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{field}: {path} is not JSON: {error}") from None
    layers = analysis.published[key].layers
    if layers is not None and layers < len(matrix):
        raise InputError(f"{field}.layers is {layers}, but {path} has {len(matrix)} rows.")
    analysis.check_depth(field, len(matrix))
    return matrix
