"""The commands that take a suite."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from evalyard.cli.signals import control
from evalyard.engine.request import Request
from evalyard.errors import counted, shown
from evalyard.project import Project

SuiteFile = Annotated[Path, Argument(help="The suite file, YAML or JSON.", metavar="SUITE")]
RunName = Annotated[str, Argument(help='A run id, "latest" or SUITE@VERSION.', metavar="RUN")]
Direct = Annotated[bool, Option("--direct", help="Run in this process, without Prefect.")]
Targets = Annotated[list[str] | None, Option("--target", metavar="ID", help="Only this target; repeatable.")]
Dataset = Annotated[Path | None, Option(metavar="FILE", help="Use this dataset in place of the suite's.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show Prefect's log.")]


def run(
    suite: SuiteFile,
    direct: Direct = False,
    target: Targets = None,
    dataset: Dataset = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N rows.")] = None,
    verbose: Verbose = False,
) -> None:
    """Run a suite, store it and print the summary.

    Example: evalyard run data/suites/demo.yaml --direct
    """
    request = Request(suite=suite.absolute(), targets=target or [], dataset=dataset and dataset.absolute(), limit=limit)
    _execute(request, direct, verbose)


def rescore(
    run: RunName,
    suite: SuiteFile,
    direct: Direct = False,
    target: Targets = None,
    dataset: Annotated[Path | None, Option(metavar="FILE", help="Score against this corrected dataset.")] = None,
    verbose: Verbose = False,
) -> None:
    """Score a run's stored outputs with a suite's metrics, as a new run.

    Example: evalyard rescore latest data/suites/demo.yaml
    """
    request = Request(suite=suite.absolute(), targets=target or [], dataset=dataset and dataset.absolute(), rescore=run)
    _execute(request, direct, verbose)


def validate(suite: SuiteFile, target: Targets = None, dataset: Dataset = None) -> None:
    """Check a suite and the files that it names. Nothing is called or stored.

    Example: evalyard validate data/suites/demo.yaml
    """
    from evalyard.engine.plan import make_plan
    from evalyard.engine.walk import check_plan

    request = Request(suite=suite.absolute(), targets=target or [], dataset=dataset and dataset.absolute())
    with redirect_stdout(sys.stderr):
        plan = make_plan(request, Project.find())
        datasets = check_plan(plan, control)
    metrics = {scorer.name for planned in plan.targets for scorer in planned.scorers}
    counts = {
        "target": len(plan.targets),
        "metric": len(metrics),
        "row": sum(each.n_rows for each in datasets),
    }
    print(f"{shown(request.suite)} is valid: {', '.join(counted(n, noun) for noun, n in counts.items())}.")


def _execute(request: Request, direct: bool, verbose: bool) -> NoReturn:
    with ExitStack() as stack:
        if not direct:
            from evalyard.orchestration.session import connected, launched

            server = stack.enter_context(launched())

        from evalyard.cli.progress import progress_bars
        from evalyard.engine.plan import make_plan
        from evalyard.engine.walk import run_plan
        from evalyard.report.terminal import make_console, print_result

        # Standard output is for results; a metric's prints go with the logs.
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(progress_bars(control))
        plan = make_plan(request, Project.find())
        if direct:
            result = run_plan(plan, control)
        else:
            from evalyard.orchestration.flow import run_as_flow

            with connected(server, control, verbose):
                result = run_as_flow(plan, control)
    print_result(make_console(), result)
    raise typer.Exit(result.exit_code)
