"""One module per task. Each has `run(job, options)`, and may have `Options` and a quick `check(job, options)`."""
