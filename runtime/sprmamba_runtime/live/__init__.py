"""Live feeds: reading them, dividing them into cases, and reporting what happens."""
