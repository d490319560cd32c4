"""The saved view of an experiment's runs that has a column for each verdict."""

import json
from collections.abc import Iterable

from harness.tracking.tags import VERDICT

_NAME, _MOST_COLUMNS = "verdicts", 16
TAG = f"mlflow.sharedViewState.{_NAME}"


def state(run_tags: Iterable[str]) -> str:
    """As the value of `TAG`. The widths are in pixels."""
    verdicts = sorted(name for name in run_tags if name.startswith(VERDICT))[:_MOST_COLUMNS]
    widths = {f"tags.`{name}`": max(150, 8 * len(name) + 30) for name in verdicts}
    columns = list(widths)
    return json.dumps({"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths})


def page(experiment_id: str) -> str:
    """Without `workflowType` the UI opens in a GenAI view, which hides runs."""
    query = f"workflowType=machine_learning&viewStateShareKey={_NAME}"
    return f"/#/experiments/{experiment_id}/runs?{query}"
