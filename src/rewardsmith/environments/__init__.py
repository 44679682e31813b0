"""What answers the model within an episode: tools, and the classes that users write for games and dialogues."""
