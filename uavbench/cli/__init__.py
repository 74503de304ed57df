"""Parse the command line, call one function and print. The only place that exits."""
