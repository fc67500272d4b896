"""What stands around a fit: its plan, its directory and scheduler, and the write."""
