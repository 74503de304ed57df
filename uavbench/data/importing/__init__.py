"""From a user's files or a download to a prepared dataset."""
