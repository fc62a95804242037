"""A run's results on its flow run's page."""

from prefect.artifacts import create_markdown_artifact
from slugify import slugify

from evalyard.report.markdown import regressed_rows_markdown, summary_markdown
from evalyard.store.folder import RunFolder
from evalyard.store.store import Store


def publish_results(store: Store, folder: RunFolder) -> None:
    # One key per suite, so that the UI keeps each suite's artifacts together as versions.
    key = slugify(folder.run.suite, max_length=60) or "suite"
    create_markdown_artifact(summary_markdown(folder.result), key=f"{key}-summary", description="Summary")
    if rows := regressed_rows_markdown(store, folder):
        create_markdown_artifact(rows, key=f"{key}-regressed-rows", description="Regressed rows")
