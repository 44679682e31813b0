"""Ask a model yes-or-no questions about responses, on a server or locally, and keep its verdicts."""
