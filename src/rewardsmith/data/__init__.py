"""Data: read files and Hub data sets, turn rows into prompts, mix and split them."""
