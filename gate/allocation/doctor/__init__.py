"""The job of `gate doctor`: it tries on the compute nodes what a run will need of them."""
