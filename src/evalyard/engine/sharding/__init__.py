"""A run's calls and scoring, split by id among workers that share its store. No Dask, and no Prefect."""
