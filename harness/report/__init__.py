"""The report, its tables, and verdicts in the terminal."""
