"""A prompt on a model as a target."""

from typing import Any

from evalyard.formats.values import as_text
from evalyard.providers.model import Model, find_connector, read_response
from evalyard.records import Reply
from evalyard.suite.live import Environment, PromptSpec
from evalyard.suite.model import Suite
from evalyard.targets.answers import Answer
from evalyard.targets.base import Job
from evalyard.targets.live import LiveTarget
from evalyard.targets.rows import Row
from evalyard.transport.calls import Calls
from evalyard.transport.messages import HttpRequest, HttpResponse
from evalyard.transport.requests import checked_base_url
from evalyard.transport.templates import Template


class PromptTarget(LiveTarget):
    spec: PromptSpec

    def __init__(self, spec: PromptSpec, suite: Suite, environment: Environment, hosts: dict[str, str]) -> None:
        super().__init__(spec, suite, environment)
        _, self._connector = find_connector(spec, suite.connectors)
        self._host = hosts.get(spec.id) or environment.hosts.get(spec.id)
        self._system = Template(spec.system_message, spec.at("system_message")) if spec.system_message else None
        self._user = Template(spec.user_message or "{{ input }}", spec.at("user_message"))
        self.templates = [self._user, *filter(None, [self._system])]

    @property
    def priced(self) -> bool:
        return self._model.pricer is not None

    def bind(self, calls: Calls) -> None:
        super().bind(calls)
        host = self._host and checked_base_url(self.settings.text(self._host, None), None, "--host")
        self._model = Model(calls, self.spec, self.suite.connectors, self.spec, host)
        if not self.priced and (calls.budget.limit or self.spec.max_cost_usd):
            raise self._model.no_price()

    def lacks(self) -> set[str]:
        return super().lacks() | {"contexts"}

    def address(self) -> Any:
        return self._connector.as_written() | {"base_url": self.settings.vault.redactor.hide(self._model.base_url)}

    def request(self, job: Job, row: Row, masked: bool = False) -> HttpRequest:
        values = self.values(row, masked)
        messages = self._messages(values)
        # Providers differ on where a system message goes, so one from the row is lifted out of the list.
        systems = [self._system.text(values)] if self._system else []
        systems += [as_text(each.get("content")) for each in messages if each["role"] in ("system", "developer")]
        turns = [each for each in messages if each["role"] not in ("system", "developer")]
        return self._model.request(
            self._model.chat(turns, system="\n\n".join(systems) or None, tools=self.spec.tools), masked
        )

    async def ask(self, job: Job, row: Row) -> Answer:
        outcome = await self._model.exchange.fetch(self.request(job, row))
        if outcome.value is None:
            return Answer.of(outcome, None)
        return Answer.of(outcome, self._model.priced(self.read(outcome.value)), outcome.value.json)

    def read(self, response: HttpResponse) -> Reply:
        return read_response(self._connector, response)

    def _messages(self, values: dict[str, Any]) -> list[dict[str, Any]]:
        """The user template's text. With no template, the row's input may also be a message or a list of them."""
        given = None if self.spec.user_message else values["input"]
        if isinstance(given, list) and given and all(isinstance(each, dict) and "role" in each for each in given):
            return given
        content = given["content"] if isinstance(given, dict) and "content" in given else self._user.text(values)
        return [{"role": "user", "content": content if isinstance(content, list) else as_text(content)}]
