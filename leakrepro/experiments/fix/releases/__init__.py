"""What kinds/release.py needs: which libraries to suspect, and where the project pins them."""
