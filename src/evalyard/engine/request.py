"""What a user asks for."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Request:
    suite: Path
    targets: list[str] = field(default_factory=list)
    dataset: Path | None = None
    limit: int | None = None
    # A stored run whose outputs are scored in place of new ones.
    rescore: str | None = None
