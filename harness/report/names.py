"""Names that files and MLflow keys can have."""

import re

from prereg.ledger import sha256


def safe_name(name: str, longest: int = 100) -> str:
    """The name itself if every platform takes it. Names that have to change stay distinct."""
    allowed = re.sub(r"[^\w.-]|^[.-]|\.$", "_", name)
    if allowed == name and 0 < len(name) <= longest:
        return name
    return f"{allowed[: longest - 9]}_{sha256(name.encode())[:8]}"
