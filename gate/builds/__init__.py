"""What is judged: from the specs that a user types to a pinned build. Runs on the submit host."""
