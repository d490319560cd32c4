"""Compares a study with a sealed plan as far as that needs no model, no data and no user's code."""

from pathlib import Path
from typing import Any

from harness.planning import custom
from harness.planning.declarations import instantiate, parameters
from harness.study import Study
from prereg.diff import Difference, differences
from prereg.ledger import sha256
from prereg.plan import SOURCE, Plan, SealedAnalysis

AS_WRITTEN = {"study", "seed", "predictions", "holm"}


def declared_differences(plan: Plan, study: Study, root: Path) -> list[Difference]:
    sealed = plan.model_dump(mode="json", include=AS_WRITTEN) | {
        "models": {k: model.model_dump(exclude={"resolved"}) for k, model in plan.models.items()},
        "concepts": {key: concept.declared for key, concept in plan.concepts.items()},
        "corpus": plan.corpus and plan.corpus.declared,
        "analyses": {key: _sealed(analysis) for key, analysis in plan.analyses.items()},
    }
    written = study.model_dump(mode="json", include=AS_WRITTEN) | {
        "models": {key: _model(study, key, plan, root) for key in study.models},
        "concepts": {key: spec.declared() for key, spec in study.concepts.items()},
        "corpus": study.corpus and study.corpus.declared(),
        "analyses": {key: _written(study, key, plan, root) for key in study.analyses},
    }
    for key, spec in study.models.items():
        # Only a commit can be compared offline; a branch or a tag needs the Hub.
        if key in plan.models and len(spec.revision or "") == 40:
            sealed["models"][key]["revision"] = plan.models[key].resolved.revision
            written["models"][key]["revision"] = spec.revision
    return differences(sealed, written)


def _model(study: Study, key: str, plan: Plan, root: Path) -> dict[str, Any]:
    spec, sealed = study.models[key], plan.models.get(key)
    is_folder = (root / spec.name).is_dir() or (sealed is not None and sealed.name is None)
    return spec.model_dump(exclude={"revision"}) | ({"name": None} if is_folder else {})


def _sealed(analysis: SealedAnalysis) -> dict[str, Any]:
    code = {role: held for role, held in analysis.files.items() if role.startswith(SOURCE)}
    return {**analysis.parameters, **code, "models": analysis.models}


def _written(study: Study, key: str, plan: Plan, root: Path) -> dict[str, Any]:
    settings, sealed = study.analyses[key], plan.analyses.get(key)
    if custom.CLASS in settings:
        # Its defaults are in its code, which is compared by hash and not run.
        given = {name: value for name, value in settings.items() if name != custom.CLASS}
        code = {role: sha256(text) for role, text in custom.sources(root, key, settings).items()}
        name = str(settings[custom.CLASS]).rpartition(":")[2]
        values = {**(sealed.parameters if sealed else {}), **given, **code, custom.CLASS: name}
    else:
        values = parameters(instantiate(root, key, settings))
    return values | {"models": _models(study, key, plan)}


def _models(study: Study, key: str, plan: Plan) -> list[str]:
    if (chosen := study.analyses[key].get("models")) is not None:
        return sorted(set(map(str, chosen)))
    needs = plan.analyses[key].needs if key in plan.analyses else []
    if needs:
        return sorted({model for need in needs for model in plan.analyses[need].models})
    return sorted(study.models)
