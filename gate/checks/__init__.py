"""Named rules that return findings. None needs an allocation."""
