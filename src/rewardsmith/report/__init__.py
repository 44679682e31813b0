"""Write one HTML page that explains a run, or compares several. Start at page.py."""
