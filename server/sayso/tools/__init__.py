"""The tools that a model can call. `base` defines a tool, and `registry` lists them."""
