"""Scoring against true labels. No other code sees them."""
