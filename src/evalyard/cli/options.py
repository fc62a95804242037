"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SuiteFile = Annotated[Path, Argument(help="The suite file, YAML or JSON.", metavar="SUITE")]
RunName = Annotated[str, Argument(help='A run id, "latest" or SUITE@VERSION.', metavar="RUN")]
Direct = Annotated[bool, Option("--direct", help="Do without Prefect, and without its Secret blocks.")]
Targets = Annotated[
    list[str] | None, Option("--target", metavar="ID", help="Only this target and its upstreams; repeatable.")
]
Dataset = Annotated[Path | None, Option(metavar="FILE", help="Use this dataset in place of the suite's.")]
Hosts = Annotated[
    list[str] | None, Option("--host", metavar="[ID=]URL", help="The base URL of relative endpoints, or of one target.")
]
Environment = Annotated[str | None, Option("--env", metavar="NAME", help="One of the suite's environments.")]
MaxCost = Annotated[float | None, Option(metavar="USD", min=1e-9, help="Replaces the suite's max_cost_usd.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show Prefect's log.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
