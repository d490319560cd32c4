"""What a study's `path` leads to: a local file or folder, shipped data, a URL or a Hub data set."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from harness.config import PACKAGED
from harness.data.limits import check_size
from prereg.errors import InputError, suggestion

SHIPPED = "pkg://"
REMOTE = ("http://", "https://", "hf://")
HUB_ID = re.compile(r"(hf://datasets/)?(?P<id>\w[\w.-]{0,95}/\w[\w.-]{0,95})", re.ASCII)
FILE_NAME = re.compile(r".*\.(csv|tsv|json|jsonl|ndjson|parquet|xlsx|txt|raw|md)", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    path: Path
    name: str
    """As messages show it: the user's own spelling, less any secret."""

    @property
    def suffix(self) -> str:
        # A download's path in the cache has none.
        return PurePosixPath(self.name).suffix.lower()


def fetch(location: str, root: Path) -> Path:
    """One file of any size, downloaded if it is remote."""
    return locate(location, root, limit=None).path


def locate(location: str, root: Path, limit: int | None) -> File:
    if location.startswith(REMOTE):
        from harness.data.remote import download

        name = without_secrets(location)
        file = File(download(location, name, limit), name)
    else:
        file = File(local_path(location, root), location)
    if not file.path.is_file():
        raise InputError(_why_not_a_file(file))
    check_size(file.name, file.path.stat().st_size, limit)
    return file


def local_path(location: str, root: Path) -> Path:
    if location.startswith(SHIPPED):
        return PACKAGED / location.removeprefix(SHIPPED)
    if "://" in location:
        raise InputError(
            f"{without_secrets(location)}: a URL must start with one of {', '.join(REMOTE)}."
        )
    if not location.strip():
        raise InputError("A source's path is empty. Name a file, a folder, a URL or a data set.")
    try:
        # Study files travel between Windows and other systems.
        path = root / Path(location.replace("\\", "/")).expanduser()
        path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"{location:.200}: {getattr(error, 'strerror', error)}") from None
    return path


def local_folder(location: str, root: Path) -> Path | None:
    if location.startswith(REMOTE):
        return None
    path = local_path(location, root)
    return path if path.is_dir() else None


def hub_id(location: str, root: Path) -> str | None:
    """The data set that `owner/name` means, unless it is likelier to be a local path."""
    match = HUB_ID.fullmatch(location)
    if not match:
        return None
    is_local = FILE_NAME.fullmatch(location) or (root / location.split("/")[0]).is_dir()
    return match["id"] if match[1] or not is_local else None


def without_secrets(url: str) -> str:
    """The URL less its user, password and query, where tokens travel."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise InputError(
            "A source's URL is malformed. It is not shown, since it may hold a password; "
            "characters such as / and # in a password must be percent-encoded."
        ) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _why_not_a_file(file: File) -> str:
    if file.path.exists():
        return f"{file.name} is not a regular file."
    try:
        neighbours = [path.name for path in file.path.parent.iterdir()]
    except (OSError, ValueError):
        neighbours = []
    return f"{file.name}: no such file or folder.{suggestion(file.path.name, neighbours)}"
