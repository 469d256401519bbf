"""A copy of snaffle that runs in any Linux image of this processor type."""
