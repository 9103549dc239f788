"""Say in plain words what a plan leaves unprotected."""

from collections.abc import Sequence

from torch import Tensor

from amhr.data.lighting import LIGHTINGS
from amhr.engine.exposure import Exposure
from amhr.protect.plan import Plan, Protection
from amhr.search.placement import covered_outputs
from amhr.studies.bench import unreached_weights
from amhr.studies.findings import Findings
from amhr.studies.guard_checks import GuardChecks

NAMED = 3


def unprotected(original: Exposure, plan: Plan, image: Tensor) -> list[str]:
    layers = [usage.layer for usage in original.survey.matching()]
    protections = {layer.path: plan.layers.get(layer.path, Protection()) for layer in layers}
    kernels, voted = sum(layer.kernels for layer in layers), sum(len(each.tmr) for each in protections.values())
    gaps = []
    if voted < kernels:
        what = "Faults that stay within a guard's range" if plan.has_guards else "Feature and weight faults"
        gaps.append(f"{what}, in the {kernels - voted:,} of {kernels:,} kernels without TMR.")
    if not plan.has_guards:
        gaps.append("All activation faults, and faults in norms: the plan has no guards.")
    else:
        gaps.append("Faults in activations and norms that stay within a guard's range. TMR cannot mask those.")
        gaps.append("A guard's own bounds, where a flip can cost one channel.")
        covered = covered_outputs(plan, original, image)
        unguarded = [
            path
            for path, each in protections.items()
            if not (each.input_guard and (each.output_guard or path in covered))
        ]
        if unguarded:
            gaps.append(f"Larger faults too, in {len(unguarded)} layers that lack a guard: {_some(unguarded)}.")
    if outside := unreached_weights(original.detector, original.survey):
        gaps.append(f"Whatever lies outside the layers. {outside}")
    between = "until the next scrub(), and for good with two in one block" if plan.check_words else "for good"
    return [*gaps, f"A flipped weight stays flipped {between}.", "Voters, guards' comparisons, decoding and NMS."]


def remarks(after: Findings, guards: GuardChecks | None, latency: float, limit: float | None) -> list[str]:
    """Point to what the verification found."""
    counts = {path: rates.sdc01.count for path, rates in after.breakdowns.layer.items() if rates.sdc01.count}
    worst = [f"{path} ({counts[path]})" for path in sorted(counts, key=counts.__getitem__, reverse=True)]
    found = [f"The severe errors that are left came from {_some(worst)}."] if worst else []
    for lighting, harm in guards.fault_free.items() if guards else ():
        if harm.changed.count or harm.erased:
            found.append(
                f"Without any fault, the guards changed what is detected in {harm.changed.count} of "
                f"{harm.changed.trials} test images ({lighting}), and erased {harm.erased or 0} labelled objects. "
                "Calibrate on more images like these: leave out --images, or add some to the training split."
            )
    if guards and (fired := guards.fault_free[LIGHTINGS[0]].fired).count:
        found.append(
            f"Without any fault, a guard fired in {fired.count} of {fired.trials} test images, so a count is not "
            "always an upset. More training images make that rarer."
        )
    if limit is not None and latency > limit:
        found.append(f"Measured again, the latency is {latency:.2f}×, which misses --max-latency {limit}.")
    return found


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")
