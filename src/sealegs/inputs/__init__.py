"""What comes in: class lists, and sources of images or embeddings."""
