"""Metrics that read a number from the output."""

from decimal import Decimal
from typing import Literal

import regex
from pydantic import Field

from evalyard.errors import Unscorable
from evalyard.scoring.metric import SHARE, Against

_CURRENCY = regex.compile(r"\\?\p{Sc}")
# A dash after a letter or digit joins words or marks a range; it is not a minus sign.
_NUMBER = regex.compile(
    r"(?:(?<![\w)\-−])[-−])?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,4}(?!\w))?"
)


def read_number(text: str, pick: str) -> Decimal | None:
    found = _NUMBER.findall(_CURRENCY.sub("", text))
    if not found:
        return None
    return Decimal(found[0 if pick == "first" else -1].replace(",", "").replace("−", "-"))


class OfNumbers(Against):
    pick: Literal["last", "first"] = Field("last", description="which number, in a text with several")

    def numbers(self, output: str, answers: list[str]) -> tuple[Decimal | None, list[Decimal]]:
        wanted = [number for answer in answers if (number := read_number(answer, self.pick)) is not None]
        if not wanted:
            raise Unscorable("the expected answer holds no number")
        return read_number(output, self.pick), wanted


class NumericMatch(OfNumbers):
    """A number in the output equals an expected one. Currency signs and thousands commas are dropped."""

    metric = "numeric_match"

    tolerance: float = Field(1e-9, ge=0, description="relative")
    absolute_tolerance: float = Field(0, ge=0)

    def score_row(self, output: str, answers: list[str]) -> bool:
        got, wanted = self.numbers(output, answers)
        relative, absolute = Decimal(str(self.tolerance)), Decimal(str(self.absolute_tolerance))
        return got is not None and any(abs(got - number) <= max(relative * abs(number), absolute) for number in wanted)


class NumericCloseness(OfNumbers):
    """One minus the gap to the expected number, over the sum of their sizes."""

    metric = "numeric_closeness"
    scale = SHARE

    def score_row(self, output: str, answers: list[str]) -> Decimal | int:
        got, wanted = self.numbers(output, answers)
        return 0 if got is None else max(1 - abs(got - number) / (abs(got) + abs(number) or 1) for number in wanted)
