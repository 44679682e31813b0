"""One HTML page that explains a run, or compares several."""
