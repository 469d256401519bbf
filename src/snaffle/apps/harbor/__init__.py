"""Plug-ins for a plain `harbor run`: snaffle as its agent, and the local sandbox as its environment."""
