"""The commands that take a suite."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from evalyard.cli.options import (
    Dataset,
    Direct,
    Environment,
    Force,
    Hosts,
    Junit,
    Markdown,
    MaxCost,
    RunName,
    SuiteFile,
    Tag,
    Targets,
    Verbose,
)
from evalyard.cli.signals import control
from evalyard.engine.request import Request
from evalyard.errors import InputError, counted, shown
from evalyard.project import Project

if TYPE_CHECKING:
    from evalyard.engine.plan import Plan
    from evalyard.orchestration.session import Session
    from evalyard.secrets.vault import BlockReader


def run(
    suite: SuiteFile,
    direct: Direct = False,
    target: Targets = None,
    dataset: Dataset = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N rows.")] = None,
    host: Hosts = None,
    env: Environment = None,
    max_cost: MaxCost = None,
    tag: Tag = None,
    force: Force = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
) -> None:
    """Run a suite, store it and print the summary.

    Example: evalyard run data/suites/demo.yaml --direct
    """
    request = Request(
        suite=suite,
        targets=target or [],
        dataset=dataset,
        limit=limit,
        hosts=host or [],
        environment=env,
        max_cost_usd=max_cost,
        tag=tag,
        force=force,
    )
    _execute(_planner(request), direct, verbose, junit, markdown)


def rescore(
    run: RunName,
    suite: SuiteFile,
    direct: Direct = False,
    target: Targets = None,
    dataset: Annotated[Path | None, Option(metavar="FILE", help="Score against this corrected dataset.")] = None,
    tag: Tag = None,
    force: Force = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
) -> None:
    """Score a run's stored outputs with a suite's metrics, as a new run.

    Example: evalyard rescore latest data/suites/demo.yaml
    """
    _execute(
        _planner(Request(suite=suite, targets=target or [], dataset=dataset, rescore=run, tag=tag, force=force)),
        direct,
        verbose,
        junit,
        markdown,
    )


def resume(
    run: Annotated[
        str, Argument(metavar="RUN", help='A run id, or "latest" for the newest unfinished run.')
    ] = "latest",
    direct: Direct = False,
    errors: Annotated[bool, Option("--errors", help="Also redo failed rows, and what depends on them.")] = False,
    max_cost: MaxCost = None,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
) -> None:
    """Go on with a run. Finished rows are not sent again.

    Example: evalyard resume latest --errors
    """

    def plan(blocks: "BlockReader | None") -> "Plan":
        from evalyard.engine.resume import plan_resume

        return plan_resume(run, errors, max_cost, Project.find(), blocks)

    _execute(plan, direct, verbose, junit, markdown)


def validate(
    suite: SuiteFile,
    direct: Direct = False,
    target: Targets = None,
    dataset: Dataset = None,
    host: Hosts = None,
    env: Environment = None,
) -> None:
    """Check a suite, its files and its secrets. No target is called and nothing is stored.

    Example: evalyard validate data/suites/demo.yaml
    """
    from evalyard.engine.walk import check_plan

    request = Request(suite=suite, targets=target or [], dataset=dataset, hosts=host or [], environment=env)
    with _session(direct) as session:
        plan = _planner(request)(session.read_secret if session else None)
        datasets = check_plan(plan, control)
    metrics = {scorer.name for planned in plan.targets for scorer in planned.scorers}
    counts = {"target": len(plan.targets), "metric": len(metrics), "row": sum(each.n_rows for each in datasets)}
    print(f"{shown(request.suite)} is valid: {', '.join(counted(n, noun) for noun, n in counts.items())}.")


def test(
    suite: SuiteFile,
    target: Annotated[str, Argument(metavar="TARGET", help="The target's id.")],
    row: Annotated[str | None, Option(metavar="ID", help="The row to send. Default: the first.")] = None,
    input: Annotated[str | None, Option(metavar="TEXT", help="Send this input in place of the row's.")] = None,
    set: Annotated[list[str] | None, Option(metavar="COLUMN=TEXT", help="Replace another column; repeatable.")] = None,
    reply: Annotated[Path | None, Option(metavar="FILE", help="Read this saved reply, and call nothing.")] = None,
    frames: Annotated[bool, Option("--frames", help="Show the reply as it came.")] = False,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save the reply as it came, for --reply.")] = None,
    propose: Annotated[bool, Option("--propose", help="Propose the keys that would read the reply.")] = False,
    host: Hosts = None,
    env: Environment = None,
    direct: Direct = False,
) -> None:
    """Send one row to a target and show each step. Nothing is stored.

    Example: evalyard test data/suites/rag.yaml generator --input "Can I return a tent?"
    """
    from evalyard.engine.probe import probed
    from evalyard.formats.text import read_text
    from evalyard.report.probe import probe_lines, received_by
    from evalyard.report.terminal import make_console, say
    from evalyard.targets.answers import Probe

    if not all("=" in each for each in set or ()):
        raise InputError("--set takes COLUMN=TEXT.")
    values = {name: text for name, _, text in (each.partition("=") for each in set or ())}
    probe = Probe(
        row, values | ({} if input is None else {"input": input}), read_text(reply).encode() if reply else None
    )
    request = Request(suite=suite, targets=[target], hosts=host or [], environment=env)
    with (
        _session(direct) as session,
        probed(request, probe, Project.find(), control, session.read_secret if session else None) as (plan, folder),
    ):
        lines, answered = (
            list(probe_lines(probe, folder, plan.vault.redactor, frames, propose)),
            folder.target(target).n_ok,
        )
    if save:
        save.write_bytes(received_by(probe, target, plan.vault.redactor))
    console = make_console()
    for text, indent, style in lines[:-1]:
        say(console, text, style, indent)
    raise typer.Exit(0 if answered else 2)


def login(
    suite: SuiteFile,
    target: Annotated[
        str | None, Argument(metavar="[TARGET]", help="One target or connector. Default: all that sign in.")
    ] = None,
    status: Annotated[bool, Option("--status", help="Only show the state.")] = False,
    revoke: Annotated[bool, Option("--revoke", help="Sign out, and revoke the tokens.")] = False,
    browser: Annotated[bool, Option(help="Open the address, or only print it.")] = True,
    env: Environment = None,
    direct: Direct = False,
) -> None:
    """Sign in through the browser, for auth of type authorization_code.

    Example: evalyard login suite.yaml --status
    """
    import webbrowser

    from evalyard.auth.login import sign_in, sign_out
    from evalyard.engine.signing_in import sign_ins

    def visit(address: str) -> None:
        print(f"Sign in at: {address}", file=sys.stderr, flush=True)
        if browser:
            webbrowser.open(address)

    lines, connected = [], True
    with _session(direct) as session:
        plan = _planner(Request(suite=suite, environment=env))(session.read_secret if session else None)
        with sign_ins(plan, control, target) as found:
            for name, auth in found.items():
                note = ""
                if revoke:
                    note = (
                        "revoked"
                        if auth.calls.network.run(sign_out(auth))
                        else "removed here; no revoke_url was called"
                    )
                elif not status and (target or auth.kept.state()[0] != "connected"):
                    auth.calls.network.run(sign_in(auth, visit))
                state, cause = auth.kept.state()
                connected &= state == "connected"
                lines.append(f"{name}: {state}" + (f" ({note or cause})" if note or cause else ""))
    print("\n".join(lines))
    raise typer.Exit(0 if connected or revoke else 2)


def _planner(request: Request) -> Callable[["BlockReader | None"], "Plan"]:
    def plan(blocks: "BlockReader | None") -> "Plan":
        from evalyard.engine.plan import make_plan

        return make_plan(request, Project.find(), blocks)

    return plan


@contextmanager
def _session(direct: bool, verbose: bool = False) -> Iterator["Session | None"]:
    # Standard output is for results; a metric's prints go with the logs.
    with redirect_stdout(sys.stderr):
        if direct:
            yield None
            return
        from evalyard.orchestration.session import Session

        with Session(control, verbose) as session:
            yield session


def _execute(
    planner: Callable[["BlockReader | None"], "Plan"],
    direct: bool,
    verbose: bool,
    junit: Path | None,
    markdown: Path | None,
) -> NoReturn:
    for file in filter(None, (junit, markdown)):
        # Tried now, so that a bad path is found before the run, and an old run's file cannot pass for this one's.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")
    refusal = None
    with _session(direct, verbose) as session:
        if session:
            session.launch()

        from evalyard.cli.progress import progress_bars
        from evalyard.engine.walk import NotTagged, run_plan
        from evalyard.report.junit import junit_xml
        from evalyard.report.markdown import summary_markdown
        from evalyard.report.terminal import make_console, print_result

        with progress_bars(control):
            plan = planner(session.read_secret if session else None)
            try:
                if session:
                    from evalyard.orchestration.flow import run_as_flow

                    session.connect()
                    result = run_as_flow(plan, control)
                else:
                    result = run_plan(plan, control).result
            except NotTagged as error:
                result, refusal = error.result, error
    print_result(make_console(), result)
    if junit:
        junit.write_bytes(junit_xml(result))
    if markdown:
        markdown.write_text(summary_markdown(result), encoding="utf-8")
    if refusal:
        raise refusal
    if plan.request.tag:
        print(f"Tagged {result.run.suite}@{plan.request.tag}.")
    raise typer.Exit(result.exit_code)
