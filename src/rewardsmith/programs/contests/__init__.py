"""Read the rows of open-r1/codeforces and open-r1/ioi as test suites. docs/contests.md gives the conventions."""
