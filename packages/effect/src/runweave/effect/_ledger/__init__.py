"""The stored record of an execution's effects and questions."""
