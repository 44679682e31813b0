from rewardsmith.rewards.base import Context, Grade, Reward, Sample
from rewardsmith.rewards.layout import layout_fault


class Format(Reward):
    """1 when the completion follows the recipe's layout exactly, with reasoning and an answer, else 0."""

    type = "format"
    pays_for_layout = True

    def grade_one(self, sample: Sample, context: Context) -> Grade:
        fault = layout_fault(sample.completion)
        return Grade(0.0, fault) if fault else Grade(1.0, "the layout is right")
