"""Metrics of the tools that an agent called."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import Field

from evalyard.errors import NotApplicable, Unscorable, listing
from evalyard.providers.replies import dig, objects, tool_calls
from evalyard.scoring.families.structure import leaf_set, strict_json
from evalyard.scoring.metric import PASS_FAIL, SHARE, RowMetric, Scale, Scored
from evalyard.suite.section import Name, OneOrMany

Calls = list[dict[str, Any]]


class OfCalls(RowMetric):
    ignore: OneOrMany[Name] = Field([], description="tools that do not count, such as look-ups")

    def wants(self) -> Sequence[str]:
        return ("tool_calls", "raw")

    def columns(self) -> Sequence[str]:
        return ("output", "tool_calls", "raw", *self.needs())

    def made(self, output: str, recorded: Any, raw: Any) -> Calls:
        """The recorded calls, else those in a saved line's `messages`, else the output read as a list of calls."""
        if recorded is None and (messages := objects(dig(raw, "messages"))):
            blocks = [
                block
                for message in messages
                for block in objects(message.get("content"))
                if block.get("type") == "tool_use"
            ]
            recorded = [call for message in messages for call in objects(message.get("tool_calls"))] + blocks
        if recorded is None and not isinstance(recorded := strict_json(output), list):
            raise Unscorable('no tool calls were recorded; give the target a "tool_calls_path"')
        return self.counted(recorded)

    def counted(self, calls: Any) -> Calls:
        return [call for call in tool_calls(calls) if call["name"] not in self.ignore]


class AgainstCalls(OfCalls):
    """The expected calls are names, or objects with a name and arguments."""

    scale = SHARE
    fallbacks: ClassVar[dict[str, tuple[str, ...]]] = {"expected_tools": ("expected_tool_calls", "expected")}

    def needs(self) -> Sequence[str]:
        return ("expected_tools",)

    def score_row(self, output: str, recorded: Any, raw: Any, expected: Any) -> object:
        if isinstance(expected, str) and isinstance(parsed := strict_json(expected), list | dict):
            expected = parsed
        if expected is None or expected == "":
            raise NotApplicable("the row has no expected tool calls")
        listed = next(
            (found for key in ("tool_calls", "actions", "tools") if (found := dig(expected, key)) is not None), expected
        )
        if len(tool_calls(listed)) != (len(listed) if isinstance(listed, list) else 1):
            raise Unscorable("an expected tool call has no name")
        return self.compare(self.made(output, recorded, raw), self.counted(listed))

    @abstractmethod
    def compare(self, made: Calls, wanted: Calls) -> object: ...


class ToolSelection(AgainstCalls):
    """F1 between the sets of tools called and expected. Calling none when none is expected scores 1."""

    metric = "tool_selection"

    def compare(self, made: Calls, wanted: Calls) -> Scored:
        got, right = ({call["name"] for call in calls} for calls in (made, wanted))
        if got == right:
            return Scored(1)
        return Scored(
            2 * len(got & right) / (len(got) + len(right)),
            f"missing: {listing(sorted(right - got))}; extra: {listing(sorted(got - right))}",
        )


class ToolArguments(AgainstCalls):
    """The share of expected calls that were made with the expected arguments. One call answers for one."""

    metric = "tool_arguments"

    allow_extra: bool = Field(False, description="a call may have further arguments")

    def compare(self, made: Calls, wanted: Calls) -> Scored:
        from scipy.optimize import linear_sum_assignment

        if not wanted:
            raise NotApplicable("no call is expected")
        fits = [[self._fits(call, expected) for call in made] + [False] * len(wanted) for expected in wanted]
        unmet = [
            wanted[row]["name"]
            for row, column in zip(*linear_sum_assignment(fits, maximize=True), strict=True)
            if not fits[row][column]
        ]
        return Scored(1 - len(unmet) / len(wanted), f"not made as expected: {listing(unmet)}" if unmet else "")

    def _fits(self, call: dict[str, Any], expected: dict[str, Any]) -> bool:
        got, right = call["arguments"], expected["arguments"]
        if self.allow_extra and isinstance(got, dict) and isinstance(right, dict):
            got = {key: value for key, value in got.items() if key in right}
        return call["name"] == expected["name"] and set(leaf_set(got)) == set(leaf_set(right))


class ToolOrder(AgainstCalls):
    """The expected tools were called in the expected order."""

    metric = "tool_order"
    scale = PASS_FAIL

    exact: bool = Field(False, description="and no other call was made between or around them")

    def compare(self, made: Calls, wanted: Calls) -> Scored:
        got, right = ([call["name"] for call in calls] for calls in (made, wanted))
        remaining = iter(got)
        in_order = got == right if self.exact or not right else all(name in remaining for name in right)
        return Scored(in_order, "" if in_order else f"called: {listing(got)}")


class StepCount(OfCalls):
    """The number of tool calls; or with `max`, whether it is within that."""

    metric = "step_count"
    scale = Scale(high=None, higher_is_better=False)

    max: int | None = Field(None, ge=0)

    def values_range(self) -> Scale:
        return self.scale if self.max is None else PASS_FAIL

    def score_row(self, output: str, recorded: Any, raw: Any) -> Scored:
        steps = len(self.made(output, recorded, raw))
        return Scored(steps) if self.max is None else Scored(steps <= self.max, f"{steps} calls")
