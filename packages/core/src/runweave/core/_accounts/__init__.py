"""Accounts: limits that hold across runs and processes, and each run's share of one."""
