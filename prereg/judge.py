"""All of a plan's verdicts on one attempt's results, with controls and exposure applied."""

from prereg.attempt import Results
from prereg.plan import Plan
from prereg.verdicts import Verdict, decide, reads


def judge(plan: Plan, results: Results, doubt: str | None = None) -> dict[str, Verdict]:
    """`doubt` is a reason why every verdict is exploratory."""
    failed = [control for control in results.controls if not control.passed]

    def void(measure: str) -> str | None:
        for control in failed:
            if plan.rests_on(measure, control.analysis, control.model):
                return f"control failed on {control.model}: {control.name}"
        return None

    verdicts = {}
    for name in sorted(plan.predictions):
        verdict = decide(plan, name, results.measures, void)
        why = doubt or exposed(plan, name)
        verdicts[name] = verdict.as_exploratory(why) if why else verdict
    return verdicts


def exposed(plan: Plan, prediction: str) -> str | None:
    """Why a prediction is exploratory, if it reads results that were seen before the seal."""
    measures = reads(plan, prediction) if plan.prior_exposure else set()
    for seen in plan.prior_exposure:
        if any(plan.rests_on(measure, seen.analysis, seen.model) for measure in measures):
            return f"sealed after the study {seen.study} had shown these {seen.analysis} results"
    return None
