"""The Messages API client and the demo model."""
