"""Read files and Hub data sets as tables, turn their rows into problems, and split and mix those."""
