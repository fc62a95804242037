"""Running a plan on Prefect from a command: on the configured server, else on an embedded one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from evalyard.control import Control
from evalyard.errors import EvalyardError
from evalyard.orchestration.embedded import EmbeddedServer, embedded_server


@contextmanager
def launched() -> Iterator[EmbeddedServer | None]:
    """Start the embedded server, unless the environment names one. Call it early: it takes seconds."""
    with ExitStack() as stack:
        yield None if os.environ.get("PREFECT_API_URL") else stack.enter_context(embedded_server())


@contextmanager
def connected(embedded: EmbeddedServer | None, control: Control, verbose: bool) -> Iterator[None]:
    """Flows that are called in this block run on a server that is known to answer."""
    import logging

    from prefect.client.orchestration import get_client
    from prefect.context import get_settings_context
    from prefect.logging.configuration import setup_logging
    from prefect.settings import temporary_settings

    setup_logging()
    if not verbose:
        # The run's log still goes to the server.
        for handler in (*logging.getLogger().handlers, *logging.getLogger("prefect._internal").handlers):
            handler.setLevel(logging.CRITICAL + 1)

    url = get_settings_context().settings.api.url
    if embedded and not url:
        embedded.wait_until_ready(control)
        # A proxy from the environment cannot reach this machine's loopback.
        os.environ["no_proxy"] = ",".join(
            filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), embedded.url.split("/")[2]))
        )
        with temporary_settings({"api.url": embedded.url, "api.auth_string": embedded.auth_string}):
            yield
        return
    try:
        with temporary_settings({"client.max_retries": 0}), get_client(sync_client=True) as client:
            client.read_flow_runs(limit=1)
    except Exception as error:
        address = urlsplit(url or "").netloc.rpartition("@")[2] or url
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise EvalyardError(
            f"The Prefect server at {address} does not answer: {cause}\n"
            "Start it, unset PREFECT_API_URL to use an embedded one, or run with --direct."
        ) from None
    yield
