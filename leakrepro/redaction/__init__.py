"""Take what is private out of anything that is meant to be shared. Other packages enter through `public`."""
