"""What clients and the label owner share: the daemon, and everything done with columns."""
