"""The search of conversations: how text becomes words, the index of those, and its queries."""
