"""A run on the submit host: plan, submit, follow, finish."""
