"""Starting runs, publishing them, and finding them again."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from slugify import slugify

from evalyard.errors import InputError, StoreError, choices, shown
from evalyard.formats.values import fingerprint
from evalyard.records import RunResult
from evalyard.store.draft import Draft, sync
from evalyard.store.folder import RunFolder
from evalyard.store.schema import FORMAT_VERSION


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        marker = path / "FORMAT"
        found = marker.read_text().strip() if marker.is_file() else str(FORMAT_VERSION)
        if found != str(FORMAT_VERSION):
            raise StoreError(
                f"The store at {shown(path)} has format {found!r}, and this evalyard reads format "
                f"{FORMAT_VERSION}. Upgrade evalyard; the store was not touched."
            )

    @contextmanager
    def draft(self, resumed: Draft | None = None) -> Iterator[Draft]:
        """A new draft, or an old one taken up again. One with a checkpoint stays until it is published."""
        draft = resumed or Draft(self.path / "unfinished" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")
        alive = draft.lock()
        with self._lock():
            self._sweep()
            if resumed and not resumed.checkpoint:
                raise InputError(f"Run {draft.run_id} has just been finished by another process.")
            try:
                alive.acquire()
            except Timeout:
                raise InputError(f"Run {draft.run_id} is still running. Wait for it, or stop it first.") from None
        try:
            draft.prepare()
            yield draft
        finally:
            draft.clear()
            if not self._is_resumable(draft):
                shutil.rmtree(draft.path, ignore_errors=True)
            alive.release()

    def drafts(self) -> list[Draft]:
        """Runs that are under way or can be resumed, oldest first."""
        return list(filter(self._is_resumable, map(Draft, sorted(self.path.glob("unfinished/*")))))

    def publish(self, draft: Draft, result: RunResult) -> RunFolder:
        """Give the run its suite's next version and make all of it visible at once."""
        for file in draft.folder.path.glob("*/*.parquet"):
            sync(file)
        suite = self._suite_folder(result.run.suite)
        with self._lock():
            suite.mkdir(parents=True, exist_ok=True)
            version = 1 + max((_version(folder) for folder in self.runs(result.run.suite)), default=0)
            run = replace(result.run, version=version, finished_at=datetime.now(UTC))
            draft.folder.write(replace(result, run=run))
            for path in (*draft.folder.path.iterdir(), draft.folder.path):
                sync(path)
            published = draft.folder.path.rename(suite / f"{version:06}-{draft.run_id}")
            sync(suite)
        return RunFolder(published)

    def runs(self, suite: str | None = None) -> list[RunFolder]:
        """Published runs: a suite's by version, or all of them suite by suite."""
        pattern = f"{'*' if suite is None else self._suite_folder(suite).name}/[0-9][0-9][0-9][0-9][0-9][0-9]*-*"
        return [RunFolder(path) for path in sorted((self.path / "runs").glob(pattern))]

    def newest_by_suite(self) -> list[RunFolder]:
        return list({folder.path.parent: folder for folder in self.runs()}.values())

    def find(self, reference: str) -> RunFolder:
        """The run that a user means by an id, `latest`, `SUITE@VERSION` or `SUITE@latest`."""
        newest = self.newest_by_suite()
        if not newest:
            raise InputError(f"The store at {shown(self.path)} has no runs. Make one with: evalyard run SUITE")
        if reference == "latest":
            return max(newest, key=lambda folder: folder.run.finished_at)
        suite, at, label = reference.rpartition("@")
        runs = self.runs(suite if at else None)
        if not runs:
            suites = [folder.run.suite for folder in newest]
            raise InputError(f'No suite "{suite}" has been run.\n{choices(suite, "Suites", suites)}')
        for folder in reversed(runs):
            names = ("latest", str(_version(folder)), f"v{_version(folder)}") if at else ()
            if label == folder.path.name.partition("-")[2] or label in names:
                return folder
        raise InputError(
            f'There is no run "{reference}". Give a run id, "latest" or SUITE@VERSION; `evalyard runs` lists them.'
        )

    def _suite_folder(self, suite: str) -> Path:
        return self.path / "runs" / f"{slugify(suite, max_length=40) or 'suite'}-{fingerprint(suite)[:8]}"

    @contextmanager
    def _lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / "lock"):
            if not (self.path / "FORMAT").exists():
                (self.path / "FORMAT.new").write_text(f"{FORMAT_VERSION}\n")
                (self.path / "FORMAT.new").rename(self.path / "FORMAT")
            yield

    def _is_resumable(self, draft: Draft) -> bool:
        # A kill can come between publishing a run and removing its draft.
        return bool(draft.checkpoint) and not any(self.path.glob(f"runs/*/*-{draft.run_id}"))

    def _sweep(self) -> None:
        """Remove what killed runs left behind, unless it holds calls."""
        for draft in map(Draft, self.path.glob("unfinished/*")):
            with suppress(FileNotFoundError):
                if not (draft.alive or self._is_resumable(draft)):
                    shutil.rmtree(draft.path, ignore_errors=True)


def _version(folder: RunFolder) -> int:
    return int(folder.path.name.partition("-")[0])
