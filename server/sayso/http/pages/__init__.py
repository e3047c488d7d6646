"""The pages, rendered on the server and updated with htmx."""
