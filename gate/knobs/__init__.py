"""On the submit host: finds the environment variables that a launch script reads."""
