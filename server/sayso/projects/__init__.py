"""Projects: the folders that tools work in, their settings files, and the trust in those."""
