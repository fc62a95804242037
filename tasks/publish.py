from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from evalyard.records import RunResult
from evalyard.report.markdown import summary_markdown


@task(name="publish summary", cache_policy=NO_CACHE)
def publish_summary(result: RunResult) -> None:
    """Show the run's summary on the flow run's page."""
    create_markdown_artifact(summary_markdown(result), key="summary", description="Summary")
