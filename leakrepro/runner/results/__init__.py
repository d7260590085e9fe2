"""Turn a run that has ended into the measurements that the analysis judges."""
