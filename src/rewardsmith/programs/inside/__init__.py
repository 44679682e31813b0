"""The parts of the judge that run in a sandbox. They import only the standard library, and a worker preloads them."""
