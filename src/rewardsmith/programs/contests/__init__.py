"""Rows of open-r1/codeforces and open-r1/ioi as suites. docs/contests.md gives the conventions."""
