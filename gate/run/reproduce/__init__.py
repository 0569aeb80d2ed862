"""`gate reproduce`: a folder that runs both sides with sbatch and bash alone."""
