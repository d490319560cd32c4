"""Reads back the tags of the runs that mirror attempts, deleted ones too."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from harness.tracking.location import explained
from harness.tracking.tags import ATTEMPT
from harness.workspace import Workspace

Runs = dict[str, dict[str, str]]
"""Tags, by MLflow's id of the run."""

_EXPERIMENTS_A_QUERY = 100


def stored_runs(workspace: Workspace, uri: str | None) -> Runs:
    """From a server, or else from the workspace's store, for which MLflow is not imported."""
    with explained(workspace, uri):
        return _from_server(workspace, uri) if uri else _from_file(workspace)


def _from_file(workspace: Workspace) -> Runs:
    if not workspace.store.exists():
        return {}
    runs: Runs = defaultdict(dict)
    # With mode=ro SQLite could not roll back the write that a killed process left half done.
    address = f"{workspace.store.resolve().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=20)) as store:
        store.execute("PRAGMA query_only = ON")
        ours = "SELECT run_uuid FROM tags WHERE key = ?"
        query = f"SELECT run_uuid, key, value FROM tags WHERE run_uuid IN ({ours})"
        for run, key, value in store.execute(query, [ATTEMPT]):
            runs[run][key] = value or ""
    return dict(runs)


def _from_server(workspace: Workspace, uri: str) -> Runs:
    from mlflow.entities import ViewType

    from harness.tracking.connection import connect

    with connect(workspace, uri) as client:
        ids = [e.experiment_id for e in _pages(partial(client.search_experiments, ViewType.ALL))]
        groups = [
            ids[at : at + _EXPERIMENTS_A_QUERY] for at in range(0, len(ids), _EXPERIMENTS_A_QUERY)
        ]
        return {
            run.info.run_id: run.data.tags
            for group in groups
            for run in _pages(
                partial(client.search_runs, group, f"tags.{ATTEMPT} != ''", ViewType.ALL)
            )
        }


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
