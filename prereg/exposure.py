"""Which of a plan's results a workspace has already shown."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Literal, Self

from prereg.canonical import Frozen
from prereg.items import Items
from prereg.ledger import Event, Revealed, Started
from prereg.plan import SOURCE, Exposure, Item, Plan, SealedAnalysis
from prereg.standing import Standing


class Footprint(Frozen):
    """What an attempt has shown. Copies outlive its record, in the workspace and in MLflow."""

    format: Literal[1] = 1
    study: str
    attempt: str
    """The attempt's id."""
    time: str
    exploratory: bool
    analyses: list[str]
    plan: Plan

    @classmethod
    def of(cls, study: str, attempt: str, start: Started, analyses: list[str], plan: Plan) -> Self:
        return cls(
            study=study,
            attempt=attempt,
            time=start.time,
            exploratory=start.exploratory,
            analyses=analyses,
            plan=plan,
        )


Evidence = Mapping[str, Iterable[Footprint]]
"""Footprints, by where they were found."""


def footprints(
    study: str, entries: Mapping[str, Event], plan: Callable[[str], Plan]
) -> Iterator[Footprint]:
    start = None
    for entry_hash, entry in entries.items():
        if isinstance(entry, Started):
            attempt, start = entry_hash, entry
        elif isinstance(entry, Revealed) and start:
            yield Footprint.of(study, attempt, start, entry.analyses, plan(start.plan))


def exposures(plan: Plan, evidence: Evidence) -> list[Exposure]:
    """For each analysis and model, the attempts that showed it, earliest first."""
    found: dict[tuple[str, str, str, str], Exposure] = {}
    for place, prints in sorted(evidence.items()):
        for footprint in prints:
            for analysis, model, shared in _overlaps(plan, footprint):
                key = (footprint.time, footprint.study, analysis, model)
                places = {place, *found[key].evidence} if key in found else {place}
                found[key] = Exposure(
                    analysis=analysis,
                    model=model,
                    study=footprint.study,
                    time=footprint.time,
                    shared_items=shared,
                    evidence=sorted(places),
                )
    return [found[key] for key in sorted(found)]


def seen_since_seal(plan: Plan, evidence: Evidence) -> list[Exposure]:
    known = {(seen.study, seen.time) for seen in plan.prior_exposure}
    return [seen for seen in exposures(plan, evidence) if (seen.study, seen.time) not in known]


def missing_attempts(standing: Standing, evidence: Evidence) -> list[str]:
    """When attempts at a study's seals showed results that its ledger no longer holds."""
    held = {attempt.id for attempt in standing.attempts if attempt.revealed}
    return sorted(
        {
            footprint.time
            for prints in evidence.values()
            for footprint in prints
            if footprint.study == standing.name and footprint.attempt not in held
            if not footprint.exploratory
            if any(footprint.plan == seal.plan for seal in standing.seals)
        }
    )


def used_items(evidence: Evidence) -> Items:
    return Items(
        item
        for prints in evidence.values()
        for footprint in prints
        for name in footprint.analyses
        for model in footprint.plan.analyses[name].models
        for item in _items(footprint.plan, tuple(footprint.plan.analyses[name].reads), model)
    )


def _overlaps(plan: Plan, footprint: Footprint) -> Iterator[tuple[str, str, int]]:
    """(analysis, model, number of shared items) for each result of the plan that was shown."""
    past = footprint.plan
    used = cache(lambda reads, model: Items(_items(past, reads, model)))
    for name, analysis in plan.analyses.items():
        for past_name in footprint.analyses:
            shown = past.analyses[past_name]
            if name != past_name and not _shared_files(analysis, shown, source=True):
                continue
            if _shared_files(analysis, shown, source=False):
                yield from ((name, model, 0) for model in analysis.models or [""])
                continue
            for model, past_model in _same_weights(plan, analysis, past, shown):
                items = _items(plan, tuple(analysis.reads), model)
                shared = sum(map(used(tuple(shown.reads), past_model).overlaps, items))
                # With neither data nor needs, the weights alone decide the result.
                if shared or not (analysis.reads or analysis.needs):
                    yield name, model, shared


def _shared_files(one: SealedAnalysis, other: SealedAnalysis, source: bool) -> bool:
    """Whether both run the same code, or both read the same published file."""
    ours = {held for role, held in one.files.items() if (role == SOURCE) == source}
    published = {held for role, held in other.files.items() if not role.startswith(SOURCE)}
    return bool(ours & ({other.files.get(SOURCE)} if source else published))


def _same_weights(
    plan: Plan, analysis: SealedAnalysis, past: Plan, shown: SealedAnalysis
) -> Iterator[tuple[str, str]]:
    for model in analysis.models:
        for past_model in shown.models:
            ours, theirs = plan.models[model].resolved, past.models[past_model].resolved
            if ours.weights == theirs.weights or ours.revision == theirs.revision:
                yield model, past_model


def _items(plan: Plan, reads: tuple[str, ...], model: str) -> list[Item]:
    draws = [concept.resolved for concept in plan.concepts.values() if "concepts" in reads]
    if "corpus" in reads and plan.corpus and model in plan.corpus.resolved:
        draws.append(plan.corpus.resolved[model])
    return [item for draw in draws for item in draw.items]
