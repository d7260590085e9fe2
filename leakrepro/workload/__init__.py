"""What can be measured. Each kind is one file, with one subclass of `base.Workload`."""
