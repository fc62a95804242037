name: evalyard

deployments:
  - name: evaluate
    description: Run any suite on demand.
    entrypoint: flows/evaluate.py:evaluate
    work_pool:
      name: evalyard
      job_variables:
        env:
          DO_NOT_TRACK: "1"
