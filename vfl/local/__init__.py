"""A whole federation on this machine: the real daemons, as separate processes on loopback."""
