"""What an export reports."""

from amhr.stored import Record


class Audit(Record):
    """What passed. `guards` and `voters` count calls, `flips` the numbers hit, and `error` is against PyTorch.

    The `idle` parts are in the optimised graph, but the audit's image gave them no value to work on.
    """

    runtime: str
    version: str
    guards: int
    voters: int
    flips: int
    error: float
    idle: list[str]


class Facts(Record):
    """`trunk_only` says why the file is not the whole detector. It lacks the layers in `left_out`."""

    dtype: str
    input: list[int | str]
    outputs: dict[str, list[int | str]]
    trunk_only: str | None
    left_out: list[str]
    audits: list[Audit]


class Export(Facts):
    model: str
    file: str
    check_words: str
