"""Records to tables, and tables to text."""
