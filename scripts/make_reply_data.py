"""Write the data of recipes/rubric.yaml: customers' complaints, each with the criteria for a good reply."""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "recipes/data/rubric"
PRODUCTS = [
    "kettle", "lamp", "backpack", "toaster", "keyboard", "umbrella", "blender", "watch", "chair", "tent",
    "camera", "jacket", "printer", "mirror", "fan", "suitcase", "radio", "helmet", "heater", "bicycle",
]  # fmt: skip
REPLACEMENT = "Does the response say that a replacement will be sent?"
REFUND = "Does the response promise a refund?"
COMPLAINTS = {
    "My {} arrived broken.": REPLACEMENT,
    "You sent me the wrong {}.": REPLACEMENT,
    "A part of my new {} is missing.": REPLACEMENT,
    "I was charged twice for my {}.": REFUND,
    "The {} that I paid for never came.": REFUND,
    "I cancelled my order for the {}, but you took my money.": REFUND,
}
HELD_OUT_PRODUCTS = 4


def rows_about(products: list[str]) -> list[dict[str, object]]:
    return [
        {
            "prompt": f'A customer writes: "{complaint.format(product)}" Write our reply.',
            "rubric": [{"criterion": remedy, "weight": 2}],
        }
        for product in products
        for complaint, remedy in COMPLAINTS.items()
    ]


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    splits = {"test": PRODUCTS[:HELD_OUT_PRODUCTS], "train": PRODUCTS[HELD_OUT_PRODUCTS:]}
    for name, products in splits.items():
        rows = rows_about(products)
        random.Random(0).shuffle(rows)
        (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
