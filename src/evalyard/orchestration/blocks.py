"""Prefect blocks."""

from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from evalyard.formats.values import as_text


def read_secret(name: str) -> str | None:
    with get_client(sync_client=True) as client:
        try:
            return as_text(client.read_block_document_by_name(name, "secret").data["value"])
        except ObjectNotFound:
            return None
