"""In the job too: frozen records, their files, and what every process needs."""
