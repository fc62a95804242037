"""A plan as a Prefect flow, with a task per target."""

import time
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from prefect import State, Task, allow_failure, flow, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.futures import PrefectFuture, wait
from prefect.logging.handlers import APILogWorker
from prefect.states import Cancelled, Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from evalyard.control import Control
from evalyard.engine.plan import Plan, PlannedTarget, make_plan
from evalyard.engine.request import Request
from evalyard.engine.walk import MAX_PARALLEL_TARGETS, TargetRunner, run_plan
from evalyard.errors import EvalyardError, Interrupted
from evalyard.orchestration.blocks import read_secret
from evalyard.project import Project
from evalyard.records import RunResult
from evalyard.report import sentences

RECORDING_TIMEOUT_S = 15


def run_in_flow(request: Request) -> RunResult:
    """Run a suite inside the calling flow, which gets a task per target."""
    return _walk(make_plan(request, Project.find(), read_secret), Control())


def final_state(result: RunResult) -> State[Any]:
    """The state for a flow to return, so that the Prefect UI shows the verdict."""
    message = f"{sentences.verdict(result.run)} {sentences.heading(result.run)}"
    if result.run.status == "passed":
        return Completed(message=message)
    return Failed(name="GateFailed" if result.run.status == "failed" else "NoVerdict", message=message)


def run_as_flow(plan: Plan, control: Control) -> RunResult:
    """Run a plan as a flow of its own, and return once the server has recorded all of it."""
    outcome: list[RunResult | Exception] = []

    @flow(
        name="evaluate",
        # Prefect formats this name with the flow's parameters.
        flow_run_name=plan.suite.name.replace("{", "{{").replace("}", "}}"),
        task_runner=ThreadPoolTaskRunner(MAX_PARALLEL_TARGETS),
        persist_result=False,
        retries=0,
    )
    def evaluate(suite: str) -> State[Any]:
        try:
            result = _walk(plan, control)
        except EvalyardError as error:
            outcome.append(error)
            return Cancelled(message=str(error)) if control.stopped else Failed(name="NoVerdict", message=str(error))
        outcome.append(result)
        return final_state(result)

    state = evaluate(str(plan.request.suite), return_state=True)
    if not outcome:
        state.result()
        raise Interrupted(f"Prefect did not run the flow: {state}")
    _wait_until_recorded(state.state_details.flow_run_id, 0 if control.stopped else len(plan.targets))
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _walk(plan: Plan, control: Control) -> RunResult:
    context = FlowRunContext.get()
    flow_run_id = str(context.flow_run.id) if context and context.flow_run else None
    result = run_plan(plan, control, _as_tasks, flow_run_id).result
    get_run_logger().info("%s %s", sentences.verdict(result.run), sentences.heading(result.run))
    return result


def _as_tasks(targets: Sequence[PlannedTarget], run: TargetRunner) -> None:
    by_id = {planned.id: planned for planned in targets}

    def run_target(target_id: str) -> State[Any] | None:
        stopped = run(by_id[target_id]).stopped
        return Failed(name="StoppedEarly", message=stopped) if stopped else None

    def task_for(target_id: str) -> Task[[str], Any]:
        return Task(
            run_target,
            name=target_id,
            task_run_name=lambda: target_id,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )

    futures: dict[str, PrefectFuture[Any]] = {}
    for planned in targets:
        # A target whose upstream stopped early still has the rows that were answered.
        upstreams = [allow_failure(futures[upstream]) for upstream in planned.upstreams]
        futures[planned.id] = task_for(planned.id).submit(planned.id, wait_for=upstreams, return_state=False)
    wait(list(futures.values()))


def _wait_until_recorded(flow_run_id: UUID | None, tasks: int) -> None:
    """Task states travel as events, and an embedded server that is stopped too soon loses them."""
    EventsWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    APILogWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    deadline = time.monotonic() + RECORDING_TIMEOUT_S
    of_this_flow = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id] if flow_run_id else []))
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=of_this_flow)
            if len(runs) >= min(tasks, 200) and all(run.state and run.state.is_final() for run in runs):
                return
            time.sleep(0.05)
