"""What every edit format shares: encodings, matching, and changes made whole or not at all."""
