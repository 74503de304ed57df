"""What is kept on disk: its layout, its records and its locks."""
