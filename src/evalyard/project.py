"""Where a project keeps its things."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Project:
    root: Path
    store: Path

    @classmethod
    def find(cls) -> "Project":
        here = Path.cwd()
        root = next((folder for folder in (here, *here.parents) if (folder / "prefect.yaml").is_file()), here)
        store = os.environ.get("EVALYARD_STORE")
        return cls(root, Path(store).expanduser().absolute() if store else root / "data" / "store")

    def git_sha(self) -> str | None:
        try:
            found = subprocess.run(
                ["git", "rev-parse", "--verify", "HEAD"], cwd=self.root, capture_output=True, text=True
            )
        except OSError:
            return None
        return found.stdout.strip() if found.returncode == 0 else None
