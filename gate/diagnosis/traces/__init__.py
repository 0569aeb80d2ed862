"""From a profiler's traces to where the time went: read, reduce, match across ranks, compare."""
