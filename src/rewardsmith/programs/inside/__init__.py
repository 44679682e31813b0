"""The test code that runs inside a sandbox. It imports only the standard library, and a worker preloads it."""
