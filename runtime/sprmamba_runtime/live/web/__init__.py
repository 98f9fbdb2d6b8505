"""The room's page and its server."""
