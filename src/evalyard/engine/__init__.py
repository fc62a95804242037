"""The plan of a run and the walk through it. Nothing here knows of Prefect."""
