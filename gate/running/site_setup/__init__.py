"""Setting a site up: `gate init` and `gate doctor`."""
