"""On the submit host: submits, supervises and finishes a run. Start reading at `api`."""
