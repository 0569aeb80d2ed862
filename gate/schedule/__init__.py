"""On the submit host: nightly and weekly runs, and the cron entries that start them."""
