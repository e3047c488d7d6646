"""What `web_fetch` uses to check an address and to convert a page."""
