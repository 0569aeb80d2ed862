"""Which variables a launch script reads from its environment. `knobs` is the way in."""
