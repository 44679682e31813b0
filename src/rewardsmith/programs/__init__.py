"""Judge a program against a row's tests. Expected values never enter the program's sandbox."""
