"""What users declare: reactors, their trigger rules and their producers."""
