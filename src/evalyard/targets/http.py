"""Any HTTP app as a target."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalyard.errors import InputError, choices
from evalyard.formats.text import find_name, folded
from evalyard.records import Reply
from evalyard.scoring.scorer import Scorer
from evalyard.suite.live import Environment, HttpSpec
from evalyard.suite.model import Suite
from evalyard.targets.answers import Answer
from evalyard.targets.base import Job
from evalyard.targets.live import LiveTarget
from evalyard.targets.reading import ReplyReader
from evalyard.targets.rows import Row, read_rows, row_names
from evalyard.transport.attachments import Attachment, Attachments
from evalyard.transport.calls import Calls, policy_for
from evalyard.transport.exchange import Exchange
from evalyard.transport.failures import CallFailed
from evalyard.transport.limits import Limiter
from evalyard.transport.messages import HttpRequest, HttpResponse
from evalyard.transport.requests import RequestTemplate, checked_base_url
from evalyard.transport.sandbox import plain

_FOR_SCORING = re.compile(
    r"(expected|gold|golden|ground_truth|reference|relevant|assert|assertion|label|rubric|ideal)s?(_.*)?|answers?|.*_(labels?|expected)|correct_answers?"
)
_ASKED = ("input", "question", "query", "prompt", "messages", "text", "reference_id", "reference_number")


class HttpTarget(LiveTarget):
    spec: HttpSpec

    def __init__(
        self,
        spec: HttpSpec,
        suite: Suite,
        environment: Environment,
        hosts: dict[str, str],
        scorers: Sequence[Scorer],
    ) -> None:
        super().__init__(spec, suite, environment)
        self._template, self._reader = RequestTemplate(spec), ReplyReader(spec, spec.price)
        self.templates = self._template.templates
        self._scorers = scorers
        self._files = {field: column.strip("{} ") for field, column in spec.request.files.items()}
        self._moved = spec.id in hosts or spec.id in environment.hosts
        bases = [
            (hosts.get(spec.id), None),
            (environment.hosts.get(spec.id), environment.at("hosts", spec.id)),
            (hosts.get(""), None),
            *((owner.base_url, owner.at("base_url")) for owner in (environment, spec, suite)),
        ]
        self._base = next((base for base in bases if base[0]), None)
        self._attachments: Attachments | None = None

    @property
    def priced(self) -> bool:
        return bool(
            self.spec.cost_path or (self.spec.price and self.spec.input_tokens_path and self.spec.output_tokens_path)
        )

    def bind(self, calls: Calls) -> None:
        super().bind(calls)
        self.settings.provide(self._template.headers.values(), secret=True)
        self.base_url = None
        if self._base:
            text, where = self._base
            self.base_url = checked_base_url(
                self.settings.text(text or "", where), where, "base_url" if where else "--host"
            )
        limiters = [Limiter(2**30, self.spec.requests_per_minute)]
        self._exchange = Exchange(calls.network, calls.route, policy_for(self.spec, repeatable=False), limiters)
        self._downloads = Exchange(calls.network, calls.route, policy_for(self.spec, repeatable=True))

    def lacks(self) -> set[str]:
        unmapped = {
            name
            for name in ("contexts", "tool_calls", "input_tokens", "output_tokens")
            if not getattr(self.spec, f"{name}_path")
        }
        return super().lacks() | unmapped | (set() if self.priced else {"cost_usd"})

    def address(self) -> Any:
        return self.base_url and self.settings.vault.redactor.hide(self.base_url)

    def columns_used(self, job: Job) -> list[str]:
        sent = self._sent_columns(job) if self._template.sends_row else []
        files = [column for column in self._files.values() if job.dataset.column(column, "c")]
        return list(dict.fromkeys([*super().columns_used(job), *sent, *files]))

    def check(self, job: Job) -> None:
        if job.probe and job.probe.sample is not None:
            return
        self._sent = self._sent_columns(job)
        for field, column in self._files.items():
            if column not in self.links and not find_name(column, row_names(job.dataset)):
                remedy = choices(column, "Columns", row_names(job.dataset))
                message = f'"{column}" is not a column of file references.\n{remedy}'
                raise InputError(message, self.spec.request.at("files", field))
        if self._files:
            self._check_files(job)
        super().check(job)

    def request(
        self, job: Job, row: Row, masked: bool = False, files: Sequence[tuple[str, Attachment]] = ()
    ) -> HttpRequest:
        body = None
        if self._template.sends_row:
            body = {name: row.columns[name] for name in self._sent} | plain(row.upstream)
        if masked:
            files = [(field, Attachment(str(name), b"(the file's bytes)", "")) for field, name in self._references(row)]
        return self._template.render(self.values(row, masked), self.base_url, body, files, self._moved)

    async def ask(self, job: Job, row: Row) -> Answer:
        files = []
        if self._attachments:
            files = [
                (field, await self._attachments.load(name, self._downloads)) for field, name in self._references(row)
            ]
        outcome = await self._exchange.fetch(self.request(job, row, files=files))
        if outcome.value is None:
            return Answer.of(outcome, None)
        return Answer.of(outcome, self.read(outcome.value), outcome.value.json)

    def read(self, response: HttpResponse) -> Reply:
        return self._reader.read(response.text, response.json)

    def _sent_columns(self, job: Job) -> list[str]:
        """With no body the row itself is sent, but never what would give the answer away."""
        info = job.dataset.info
        scored = {folded(source) for scorer in self._scorers for source in scorer.sources.values()}

        def for_scoring(name: str) -> bool:
            if name in (info.expected_column, info.context_column):
                return True
            asked = name in (info.id_column, info.input_column) or folded(name) in _ASKED
            return not asked and (folded(name) in scored or bool(_FOR_SCORING.fullmatch(folded(name))))

        return [name for name in info.columns if not for_scoring(name)]

    def _references(self, row: Row) -> list[tuple[str, Any]]:
        """A cell may name several files, or none."""
        cells = {field: row.lookup(column) for field, column in self._files.items()}
        return [
            (field, name)
            for field, cell in cells.items()
            for name in (cell if isinstance(cell, list) else [cell])
            if name
        ]

    def _check_files(self, job: Job) -> None:
        where, roots = self.spec.request.at("file_root"), self.spec.request.file_root
        folders = [self.settings.file(root, where) for root in roots if not root.startswith("s3://")]
        bucket = next((root for root in roots if root.startswith("s3://")), None)
        self._attachments = Attachments([Path(job.dataset.info.source).parent, *folders], bucket)
        # A bad reference costs its row. If all are bad, it is the suite that is wrong.
        failure, found = None, False
        for rows in read_rows(job, {}, 1):
            for name in (name for row in rows for _, name in self._references(row) if not found):
                try:
                    found = bool(self._attachments.locate(name))
                except CallFailed as error:
                    failure = failure or error
        if failure and not found:
            raise InputError(f'target "{self.spec.id}": {failure}.', self.spec.request.at("files"))
