"""In the job too: container runtimes, registries, and swapping an image's library."""
