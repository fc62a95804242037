"""A Prefect flow that does nothing."""

from prefect import flow


@flow
def empty() -> None:
    pass


empty()
