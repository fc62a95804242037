"""The order in which targets depend on each other."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from evalyard.errors import InputError
from evalyard.suite.live import LiveSpec
from evalyard.suite.model import Suite
from evalyard.targets.upstream import Link


def upstreams_by_target(suite: Suite) -> dict[str, list[str]]:
    """Each target's direct upstreams, in an order where they come before it."""
    specs = {spec.id: spec for spec in suite.targets}
    edges = {
        spec.id: [
            Link.parse(text, specs, spec.at("depends_on", name)).target_id for name, text in spec.depends_on.items()
        ]
        if isinstance(spec, LiveSpec)
        else []
        for spec in suite.targets
    }
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        cycle = error.args[1]
        message = f"depends_on makes a cycle: {' → '.join(cycle)}. Remove one of those links."
        raise InputError(message, specs[cycle[0]].at("depends_on")) from None
    return {target_id: list(dict.fromkeys(edges[target_id])) for target_id in with_upstreams(list(edges), edges)}


def with_upstreams(chosen: Sequence[str], edges: Mapping[str, Sequence[str]]) -> list[str]:
    """The chosen targets in their order, each after all that it needs."""
    ordered: dict[str, None] = {}

    def add(target_id: str) -> None:
        if target_id not in ordered:
            for upstream in edges[target_id]:
                add(upstream)
            ordered[target_id] = None

    for target_id in chosen:
        add(target_id)
    return list(ordered)
