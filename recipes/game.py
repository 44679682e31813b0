"""The environment of game.yaml: guess a number, and be told whether it is higher or lower."""

import re


class GuessTheNumber:
    def reset(self, low: int, high: int, secret: int) -> str:
        """Each parameter is a column of the data. The text becomes the prompt."""
        self.secret = secret
        return f"I am thinking of a number from {low} to {high}. Guess it. Reply with one number."

    def step(self, text: str) -> tuple[str, float, bool]:
        """Return the observation, the reward, and whether the game is over."""
        numbers = re.findall(r"\d+", text)
        if len(numbers) != 1:
            return "Reply with one number.", 0.0, False
        guess = int(numbers[0])
        if guess == self.secret:
            return "Right!", 1.0, True
        direction = "higher" if self.secret > guess else "lower"
        return f"No, it is {direction} than {guess}. Guess again.", 0.0, False
