"""Around the runs: schedules, history, bisect, reports and notifications."""
