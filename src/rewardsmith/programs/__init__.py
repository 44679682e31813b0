"""Run a program against a row's tests, and score it. Expected values never enter the program's sandbox."""
