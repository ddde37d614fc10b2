"""From a report to a decision: gates, comparisons and their output formats."""
