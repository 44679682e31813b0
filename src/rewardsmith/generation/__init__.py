"""Get turns from a model: its tokenizer, the HTTP client for one on a server, and `local/` for one in this process."""
