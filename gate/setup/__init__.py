"""On the submit host: `gate init` writes a site's gate.yaml, and `gate doctor` tries it."""
