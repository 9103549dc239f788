"""What a mission's figures rest on, in words that go beside them."""

from collections.abc import Mapping

from amhr.faults.bits import is_integer
from amhr.studies.flight import MissionSettings, show_time
from amhr.studies.outlook import Outlook


def assumptions(settings: MissionSettings, before: Outlook, after: Outlook | None, unreached: str | None) -> list[str]:
    said = [
        f"Every stored bit flips {settings.upset_rate:g} times a day: one at a time, at random, with no ECC. "
        "Bursts, as in a solar storm, and upsets of several bits are not counted.",
        f"{settings.inferences_per_day:,.10g} inferences a day are spread evenly over the time between scrubs, on "
        "scenes like these images. The intervals cover other flips, and not other scenes or the upset rate.",
        f"A weight flip stays until the next scrub, every {show_time(settings.scrub_interval)}, which takes no time "
        "and restores every weight. So errors come in runs. Without check words, a scrub reloads a safe copy.",
        "Flips add up. Each can spoil an inference alone, and errors that take several grow with the pairs.",
        f"An inference takes {show_time(before.inference_time)}, shared out among the layers by FLOPs. Each buffer "
        "counts once, from the layer that writes it to its last reader, and holds nothing between inferences.",
    ]
    if round(before.memory.unsampled, 3):
        said.append(
            f"{before.memory.unsampled:.1%} of the buffers' bits × time lies where no layer reads it, and is given "
            "the others' rate of errors."
        )
    if after is not None:
        source = "as given" if settings.hardened_time else "in proportion to its FLOPs, unless --hardened-time is given"
        said += [
            f"A hardened inference takes {show_time(after.inference_time)}, {source}.",
            "Replicas and guards' bounds are hit like any other bits. Voters compute correctly.",
            "A guard is fused into its layer's reads and writes. In PyTorch and in an ONNX export it runs just before "
            "the layer, so there the hardened activation figures are too low.",
        ]
    if is_integer(settings.dtype):
        said.append(f"Norms and guards' bounds stay float32 in {settings.dtype}, and are not hit.")
    said.append("Not counted: code, control logic, decoding and NMS, and the frame before it is prepared.")
    return [*said, unreached] if unreached else said


def remarks(settings: MissionSettings, outlooks: Mapping[str, Outlook]) -> list[str]:
    said = []
    for name, outlook in outlooks.items():
        if outlook.weight_flips_per_scrub > (pool := outlook.per_flip.pool_size):
            said.append(
                f"Up to {outlook.weight_flips_per_scrub:,.0f} flips build up in the {name} model, and {pool} were "
                "tried together. Its weight figures are extrapolated."
            )
        if not settings.has_time_for(outlook.inference_time):
            said.append(f"At {show_time(outlook.inference_time)} each, the {name} model's inferences overrun the day.")
    return said
