"""A suite's runs, what is stored for each, and what is left to do. Free of torch."""
