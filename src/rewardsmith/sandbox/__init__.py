"""Run one untrusted program under limits, on this machine or on a remote service.

`jobs.py` is the interface, and `choose.py` opens a back end. docs/sandbox.md says what a sandbox protects against.
"""
