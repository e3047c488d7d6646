"""What happens in a conversation, as a stream."""
