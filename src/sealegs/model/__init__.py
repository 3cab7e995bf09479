"""CLIP models. No code outside this package knows open_clip."""
