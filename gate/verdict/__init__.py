"""From launches to a verdict. Pure, and the standard library only."""
