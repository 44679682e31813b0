"""Each file here covers one kind of answer: a `Spec` that a verifier runs, and a `Family` that infers and tests it."""
