"""One module for each format that a table can be written in. Each escapes its own text."""
