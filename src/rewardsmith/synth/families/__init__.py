"""Each file here covers one kind of answer: a `Spec` that a verifier runs, and a `Family` that induces and tests it."""
