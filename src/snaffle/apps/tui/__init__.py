"""The interactive `snaffle`, drawn inline in the terminal's own scrollback."""
