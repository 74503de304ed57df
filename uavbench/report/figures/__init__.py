"""The figures of a report: `build` makes charts from the records, and `drawing` turns them into files."""
