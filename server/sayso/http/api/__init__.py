"""The JSON API. A route's function name is its OpenAPI operation id."""
