"""Splitting text into words, in any script."""

from unicodedata import normalize

import regex

# Scripts that are written without spaces. Each of their characters counts as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)
_TOKEN = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+")


def words(text: str) -> list[str]:
    """Lower-case runs of letters and digits. On ASCII this is ROUGE's usual rule."""
    found: list[str] = _WORD.findall(normalize("NFC", text).lower())
    return found


def tokens(text: str) -> list[str]:
    """What stands between spaces, with its case and punctuation."""
    found: list[str] = _TOKEN.findall(normalize("NFC", text))
    return found


def as_label(text: str) -> str:
    return normalize("NFC", text).strip().removesuffix(".").strip("*\"'` ").casefold()
