"""Which tools are offered in which dialect, and how a reply becomes calls."""
