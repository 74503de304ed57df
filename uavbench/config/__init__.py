"""The settings that users write: suites, recipes, tables and the names of models."""
