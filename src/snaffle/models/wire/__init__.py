"""One adapter for each wire protocol, and the HTTP beneath them."""
