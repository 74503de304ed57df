"""From files to scores: labels and other frameworks' predictions as arrays, without torch."""
