"""`gate report`: static pages that open from a file, with no network."""
