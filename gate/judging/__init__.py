"""From logs to judged launches, and from launches to a result. Starts nothing."""
