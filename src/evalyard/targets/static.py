"""Saved outputs, joined to the dataset by id."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from evalyard.database import first_column, literal, one_row, parquet
from evalyard.errors import InputError, Where, counted, listing, shown
from evalyard.formats.places import matching_files
from evalyard.formats.values import fingerprint
from evalyard.records import SAMPLE_SIZE, TargetInfo
from evalyard.secrets.tables import redact_file
from evalyard.suite.section import beside
from evalyard.suite.targets import StaticSpec
from evalyard.targets import batch_ids
from evalyard.targets.base import SAME_ID, Job, Target
from evalyard.targets.saved_lines import SavedLines, open_lines


@dataclass(frozen=True)
class _Survey:
    trials: list[int]
    n_unknown: int
    unknown_sample: list[str]


class StaticTarget(Target):
    def __init__(self, spec: StaticSpec) -> None:
        self.spec = spec
        self.paths = list(dict.fromkeys(path for pattern in spec.output_file for path in self._expand(pattern)))

    def identity(self) -> str:
        digests = []
        for path in self.paths:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return fingerprint([digests, self.spec.model_dump(include={"output_path", "id_field", "repeat_field", "join"})])

    def check(self, job: Job) -> None:
        self._survey(job, self._open(job))

    def produce(self, job: Job) -> TargetInfo:
        job.progress.begin("joining")
        files = self._open(job)
        if self.spec.repeat_field or self.spec.join != "id" or any(lines.made_by_us for lines in files):
            survey = self._survey(job, files)
            self._write(job, files, survey.trials)
        else:
            # If every line finds a row of its own, no id is blank, unknown or repeated, which saves a pass.
            self._write(job, files, [0])
            counts = f"SELECT count(*), count(*) FILTER (status != 'missing') FROM {parquet(job.outputs_file)}"
            all_fit = one_row(job.con, counts) == (job.target.n_rows, sum(lines.rows.count for lines in files))
            survey = _Survey([0], 0, []) if all_fit else self._survey(job, files)
        redact_file(
            job.con, job.outputs_file, ("output", "error"), ("raw", "contexts", "tool_calls"), job.calls.vault.redactor
        )
        return replace(
            job.target,
            model=self.spec.model,
            repeats=len(survey.trials),
            n_unknown=survey.n_unknown,
            unknown_sample=survey.unknown_sample,
            output_field=next((lines.output_field for lines in files if lines.output_field), None),
        )

    def _expand(self, pattern: str) -> list[Path]:
        where = self.spec.at("output_file")
        return matching_files(beside(where, pattern), "The output file", where)

    def _write(self, job: Job, files: list[SavedLines], trials: list[int]) -> None:
        same_row = {
            "id": SAME_ID,
            "row_number": "f.row_id = w.position::VARCHAR",
            "line": "f.line = w.position",
        }[self.spec.join]
        size = sum(path.stat().st_size for path in self.paths)
        job.write_outputs(_union(files, "outputs"), str(trials), size, same_row)

    def _open(self, job: Job) -> list[SavedLines]:
        info, where = job.dataset.info, self.spec.at("output_file")
        opened = [open_lines(job.con, path, job.draft.scratch, self.spec, info.id_column) for path in self.paths]
        files = [lines for lines in opened if lines]
        if not files:
            raise InputError(f"there are no lines in {listing(map(shown, self.paths))}. Check the export.", where)
        files = [_with_own_ids(job, lines) for lines in files]
        if info.id_column is None and self.spec.join == "id" and not all(lines.made_by_us for lines in files):
            raise InputError(
                f'{Path(info.source).name} has no "id" column to join saved outputs on. Add one, or name it with '
                'columns: {id: NAME}.\nElse say how they line up: "join: line" (the same order), or '
                '"join: row_number" (their ids count the rows from 1).',
                where,
            )
        return files

    def _survey(self, job: Job, files: list[SavedLines]) -> _Survey:
        """Check the files' ids against each other and against the dataset's."""
        info, where = job.dataset.info, self.spec.at("output_file")
        if self.spec.join == "line":
            self._check_lengths(job, files)
            return _Survey([0], 0, [])

        job.con.execute(f"CREATE OR REPLACE TEMP TABLE saved AS FROM {_union(files, 'keys')}")
        self._refuse(job, files, "row_id IS NULL", "this line has no id. Give it one, or remove it.")
        whole = "coalesce(regexp_full_match(trial, '-?\\d{1,18}'), false)"
        if field := self.spec.repeat_field:
            self._refuse(job, files, f"NOT {whole}", f'"{field}" must be a whole number that counts the trials.')
        if self.spec.join == "row_number":
            self._refuse(job, files, "row_id = '0'", 'rows count from 1, and this id is 0. Use "join: line", or add 1.')
        self._refuse_duplicates(job, files)

        key = "row_id" if self.spec.join == "id" else "position::VARCHAR"
        ids = f"(SELECT {key} AS row_id FROM {job.dataset.relation})"
        job.con.execute(f"CREATE OR REPLACE TEMP TABLE unknown AS FROM saved ANTI JOIN {ids} USING (row_id)")
        lines, n_unknown = one_row(job.con, "SELECT count(*), count(DISTINCT row_id) FROM unknown")
        sample = first_column(job.con, f"SELECT row_id FROM unknown GROUP BY 1 ORDER BY min(line) LIMIT {SAMPLE_SIZE}")
        if lines == sum(each.rows.count for each in files):
            theirs = first_column(job.con, f"FROM {ids} LIMIT {SAMPLE_SIZE}")
            raise InputError(
                f"none of the ids in {listing(map(shown, self.paths), 3)} is in {Path(info.source).name}.\n"
                f"The outputs have: {listing(sample)}. The dataset has: {listing(theirs)}.\n"
                'Check that they belong together, or name another field with "id_field".',
                where,
            )
        survey = _Survey(self._trials(job, files), n_unknown, sample)
        job.con.execute("DROP TABLE saved; DROP TABLE unknown")
        return survey

    def _check_lengths(self, job: Job, files: list[SavedLines]) -> None:
        lines, rows = sum(each.rows.count for each in files), job.dataset.info.n_rows
        if self.spec.repeat_field:
            raise InputError(
                '"join: line" gives each row one line, so it takes no "repeat_field".', self.spec.at("join")
            )
        if lines != rows:
            raise InputError(
                f'"join: line" needs a line for every row, but there are {counted(lines, "line")} for '
                f"{counted(rows, 'row')}. Give both sides ids, and join on those.",
                self.spec.at("join"),
            )

    def _refuse(self, job: Job, files: list[SavedLines], condition: str, message: str) -> None:
        if places := _places(job, files, condition, 1):
            raise InputError(message, places[0])

    def _refuse_duplicates(self, job: Job, files: list[SavedLines]) -> None:
        repeated = job.con.sql(
            "SELECT row_id, trial::BIGINT FROM saved GROUP BY ALL HAVING count(*) > 1 ORDER BY min(line) LIMIT 1"
        ).fetchall()
        if repeated:
            [(row_id, trial)] = repeated
            first, second = _places(job, files, f"row_id = {literal(row_id)} AND trial::BIGINT = {trial}", 2)
            field = self.spec.repeat_field
            what = f'id "{row_id}" with {field} {trial}' if field else f'id "{row_id}"'
            remedy = "" if field else ' If they are trials, name the field that numbers them with "repeat_field".'
            earlier = f"on line {first.line}" if first.file == second.file else f"at {first}"
            raise InputError(f"{what} is already {earlier}. Keep one of the two.{remedy}", second)

    def _trials(self, job: Job, files: list[SavedLines]) -> list[int]:
        """Every row is held to every trial, so a trial that was lost counts as missing."""
        if not (self.spec.repeat_field or any(lines.made_by_us for lines in files)):
            return [0]
        known = "saved ANTI JOIN unknown USING (line)"
        trials = first_column(job.con, f"SELECT DISTINCT trial::BIGINT FROM {known} ORDER BY 1")
        [most] = one_row(job.con, f"SELECT max(lines) FROM (SELECT count(*) AS lines FROM {known} GROUP BY row_id)")
        if len(trials) > 2 * most:
            raise InputError(
                f'"{self.spec.repeat_field}" has {len(trials):,} different values, but no id has over '
                f"{counted(most, 'line')}. It must number each row's trials alike: 0, 1, 2 and so on.",
                self.spec.at("repeat_field"),
            )
        return trials


def _with_own_ids(job: Job, lines: SavedLines) -> SavedLines:
    """Turn the ids that `evalyard batch` made up back into the rows' own."""
    made_up = f"SELECT 1 FROM {lines.keys} WHERE regexp_matches(row_id, '{batch_ids.PATTERN}') LIMIT 1"
    if not (lines.is_batch and job.con.sql(made_up).fetchall()):
        return lines
    keys, outputs = (
        batch_ids.mapped_back(lines.keys, job.dataset, "trial"),
        batch_ids.mapped_back(lines.outputs, job.dataset, "repeat"),
    )
    return replace(lines, keys=keys, outputs=outputs, made_by_us=True)


def _union(files: list[SavedLines], relation: str) -> str:
    """All the files' rows, with `line` counting through them in order."""
    selects, before = [], 0
    for index, lines in enumerate(files):
        selects.append(f"SELECT *, {index} AS file, {before} + ordinality AS line FROM {getattr(lines, relation)}")
        before += lines.rows.count
    return f"({' UNION ALL '.join(selects)})"


def _places(job: Job, files: list[SavedLines], condition: str, most: int) -> list[Where]:
    found = job.con.sql(f"SELECT file, ordinality FROM saved WHERE {condition} ORDER BY line LIMIT {most}")
    return [files[file].rows.where(ordinal) for file, ordinal in found.fetchall()]
