"""The one-shot commands: predict, explain, export and profile."""
