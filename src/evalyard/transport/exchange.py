"""The one exchange: wait for a turn, send, read the reply, and try again where that can help."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from evalyard.transport.failures import CallFailed
from evalyard.transport.limits import Limiter
from evalyard.transport.messages import HttpRequest, HttpResponse
from evalyard.transport.network import Network, Route, read

T = TypeVar("T")

DEFAULT_TIMEOUT_MS = 60_000
DEFAULT_RETRIES = 3
DEFAULT_RETRY_DELAY_S = 0.5
LONGEST_WAIT_S = 120


@dataclass(frozen=True)
class Policy:
    timeout_ms: float = DEFAULT_TIMEOUT_MS
    retries: int = DEFAULT_RETRIES
    delay_s: float = DEFAULT_RETRY_DELAY_S
    # Whether a request that may have arrived can be sent again. An app may have side effects.
    repeatable: bool = False

    def wait_before_retry(self, failure: CallFailed, attempts: int) -> float | None:
        worth_it = failure.cause in ("rate_limit", "unreachable")
        if self.repeatable and failure.cause != "quota":
            worth_it |= failure.cause in ("timeout", "dropped", "server") or bool(failure.should_retry)
        if not worth_it or failure.should_retry is False or attempts > self.retries:
            return None
        if failure.retry_after is not None:
            return failure.retry_after if failure.retry_after <= LONGEST_WAIT_S else None
        return min(self.delay_s * 2.0 ** (attempts - 1), max(self.delay_s, 30)) * random.uniform(1, 1.25)


@dataclass
class Step:
    """One request, as `evalyard test` shows it."""

    name: str
    status: int | None = None
    elapsed_ms: float | None = None
    failure: CallFailed | None = None
    response: HttpResponse | None = None


@dataclass
class Outcome(Generic[T]):
    """`elapsed_ms` is the last attempt's own time, without waits for a turn or between retries."""

    value: T | None = None
    failure: CallFailed | None = None
    attempts: int = 0
    elapsed_ms: float | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Exchange:
    network: Network
    route: Route
    policy: Policy
    limiters: Sequence[Limiter] = ()

    async def fetch(self, request: HttpRequest, name: str = "send") -> Outcome[HttpResponse]:
        async def attempt(step: Step) -> HttpResponse:
            async with self.network.open(request, self.route) as response:
                step.status = response.status
                step.response = await read(response)
                return step.response

        return await self.call(attempt, name)

    async def call(self, attempt: Callable[[Step], Awaitable[T]], name: str) -> Outcome[T]:
        outcome: Outcome[T] = Outcome()
        while True:
            step = Step(name)
            async with AsyncExitStack() as turn:
                for limiter in self.limiters:
                    await turn.enter_async_context(limiter)
                started = time.perf_counter()
                try:
                    async with asyncio.timeout(self.policy.timeout_ms / 1000):
                        outcome.value = await attempt(step)
                except TimeoutError:
                    step.failure = CallFailed(
                        "timeout", f"timeout: no whole reply within timeout_ms ({self.policy.timeout_ms:g})"
                    )
                except CallFailed as failure:
                    step.failure, step.status = failure, failure.status or step.status
                step.elapsed_ms = (time.perf_counter() - started) * 1000
            outcome.steps.append(step)
            outcome.attempts += 1
            outcome.failure, outcome.elapsed_ms = step.failure, step.elapsed_ms
            wait = self.policy.wait_before_retry(step.failure, outcome.attempts) if step.failure else None
            if step.failure is None or wait is None:
                return outcome
            if step.failure.cause == "rate_limit" and step.failure.retry_after:
                for limiter in self.limiters:
                    limiter.pause(wait)
            await asyncio.sleep(wait)
