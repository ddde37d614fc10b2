"""The contestants of compare.py, one module each, and the workloads that they are given.

A contestant has `agent(job)` if it runs a tool loop, and `chat(url)` if it streams from a server.
A peer imports its store or client only where it is used, so that its memory is counted fairly.
"""
