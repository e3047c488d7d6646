"""Users, their passwords, tokens and grants, and the members of projects."""
