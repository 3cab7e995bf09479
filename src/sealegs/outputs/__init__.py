"""What goes out: tables, embedding files, summaries, the report and class folders."""
