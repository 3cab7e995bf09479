"""The service for live feeds. No code outside this package knows FastAPI."""
