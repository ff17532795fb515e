"""What a party keeps on disk. Every write is atomic and every format has a version."""
