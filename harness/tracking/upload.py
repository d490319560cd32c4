"""Writes one run to MLflow. Doing it again, or after a crash, gives the same single run."""

import shutil
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo, ViewType
from mlflow.utils.file_utils import local_file_uri_to_path

from harness.tracking import outbox, view
from harness.tracking.content import Run
from harness.tracking.location import artifact_root
from harness.tracking.tags import ATTEMPT
from harness.workspace import Workspace


def upload(client: MlflowClient, workspace: Workspace, run: Run, artifacts: Path) -> None:
    experiment = _experiment(client, workspace, run.study)
    if run.status == "FINISHED" or view.TAG not in client.get_experiment(experiment).tags:
        client.set_experiment_tag(experiment, view.TAG, view.state(run.tags))
    stored = _find_or_create(client, experiment, run)
    if stored.lifecycle_stage != "active":
        return
    # The status is set last, so a run that has it has all of its numbers.
    if stored.status != run.status:
        client.log_batch(stored.run_id, params=[Param(*param) for param in run.params.items()])
        metrics = [Metric(key, value, run.end, step) for key, value, step in run.metrics]
        client.log_batch(stored.run_id, metrics=metrics)
    if stored.artifact_uri.startswith(artifact_root(workspace).as_uri()):
        folder = local_file_uri_to_path(stored.artifact_uri)
        shutil.copytree(artifacts, folder, copy_function=outbox.link, dirs_exist_ok=True)
    else:
        client.log_artifacts(stored.run_id, str(artifacts))
    client.set_terminated(stored.run_id, run.status, run.end)


def _experiment(client: MlflowClient, workspace: Workspace, study: str) -> str:
    experiment = client.get_experiment_by_name(study)
    if experiment is None:
        # A server has a place for artifacts. A bare database has none.
        served = client.tracking_uri.startswith(("http", "databricks"))
        folder = None if served else (artifact_root(workspace) / study).as_uri()
        return client.create_experiment(study, folder)
    if experiment.lifecycle_stage != "active":
        # A deleted experiment keeps its name and takes no runs.
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def _find_or_create(client: MlflowClient, experiment: str, run: Run) -> RunInfo:
    query = f"tags.{ATTEMPT} = '{run.tags[ATTEMPT]}'"
    found = client.search_runs([experiment], query, ViewType.ALL)
    return (
        found[0] if found else client.create_run(experiment, run.start, run.tags, run.name)
    ).info
