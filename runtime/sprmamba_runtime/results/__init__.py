"""Our result rows: writing and reading them, where they go, and what made them."""
