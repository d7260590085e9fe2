"""One file for each family of causes. A rule takes Evidence, and yields what it finds or rules out."""
