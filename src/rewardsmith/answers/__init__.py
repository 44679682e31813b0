"""What a completion says: its reasoning, its final answer, and whether that answer equals a gold."""
