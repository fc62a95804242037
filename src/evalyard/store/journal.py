"""A target's finished rows, each on disk before the next call starts."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evalyard.database import Connection, file_literal, literal
from evalyard.store.schema import OUTPUTS, column_types, select_list

SYNC_EVERY_S = 1.0


class Journal:
    """JSONL with the columns of the outputs table. Of two lines for one row, the later one counts."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def seed(self, con: Connection, outputs: str) -> None:
        con.execute(f"COPY (FROM {outputs}) TO {literal(str(self.path))} (FORMAT json)")

    @contextmanager
    def appending(self) -> Iterator[Callable[[dict[str, Any]], None]]:
        self._repair()
        synced = time.monotonic()
        with self.path.open("ab") as file:

            def append(entry: dict[str, Any]) -> None:
                nonlocal synced
                file.write(json.dumps(entry, ensure_ascii=False).encode() + b"\n")
                # Flushed, a line outlives this process. Syncing, which outlives the machine, is too slow for each.
                file.flush()
                if time.monotonic() - synced > SYNC_EVERY_S:
                    os.fsync(file.fileno())
                    synced = time.monotonic()

            yield append
            os.fsync(file.fileno())

    def relation(self) -> str:
        longest = self._repair()
        if not longest:
            return f"(SELECT {select_list(OUTPUTS)} LIMIT 0)"
        lines = (
            f"read_json({file_literal(self.path)}, format = 'newline_delimited', columns = {column_types(OUTPUTS)}, "
            f"maximum_object_size = {max(longest + 1, 2**20)}, hive_partitioning = false) WITH ORDINALITY"
        )
        return f"(FROM {lines} WHERE ordinality IN (SELECT max(ordinality) FROM {lines} GROUP BY row_id, repeat))"

    def _repair(self) -> int:
        """Drop what a kill or power cut left of a last line, and return the length of the longest whole one."""
        longest = whole = 0
        with self.path.open("a+b") as file:
            file.seek(0)
            for line in file:
                if not line.endswith(b"}\n") or b"\0" in line:
                    file.truncate(whole)
                    break
                longest, whole = max(longest, len(line)), whole + len(line)
        return longest
