"""The HTTP layer: the JSON API and the pages. Routes parse, call the runtime and render."""
