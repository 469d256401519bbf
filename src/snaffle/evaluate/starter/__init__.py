"""The tasks that ship with snaffle: TOML sources, and the code that turns them into Harbor folders."""
