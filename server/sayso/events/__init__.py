"""Reports what happens in a conversation, as live streams and as notifications."""
