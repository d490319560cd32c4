import pytest

from harness.tracking import mirror
from tests.support.lab import Lab
from tests.support.models import save_tiny


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny("gpt2", tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tracked_lab(tmp_path, tiny_folder):
    return Lab.create(tmp_path / "dossier d'été", tiny_folder)


@pytest.fixture
def lab(tracked_lab, monkeypatch):
    """Its runs stay queued for MLflow, whose store takes seconds to create."""
    monkeypatch.setattr(mirror, "sync", lambda workspace, tracking: [])
    return tracked_lab


@pytest.fixture
def finished(lab):
    lab("freeze")
    lab("run")
    return lab
