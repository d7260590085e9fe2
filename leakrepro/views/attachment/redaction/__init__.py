"""Take what is private out of text and out of Python source."""
