"""Wire protocols, profiles and the embedded runtime."""
