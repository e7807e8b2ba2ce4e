"""One Markdown page a cause."""
