"""What a model can call. One file a family."""
