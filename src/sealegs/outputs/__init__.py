"""What goes out: tables, embedding files and summaries."""
