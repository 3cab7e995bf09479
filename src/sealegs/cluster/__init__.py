"""Encoding and labelling on Ray Data. No code outside this package knows Ray."""
