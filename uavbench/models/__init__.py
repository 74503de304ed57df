"""The built-in networks, and the loading of users' own."""
