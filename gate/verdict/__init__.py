"""In the job too: from logs to judged launches, and from those to a verdict."""
