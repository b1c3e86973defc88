"""The built-in producers."""
