"""Everything that the supervisor needs from Linux: /proc, cgroups, namespaces and Landlock."""
