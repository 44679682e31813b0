"""Write the data of recipes/rubric.yaml: customers' complaints, each with the criteria for a good reply."""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "recipes/data/rubric"
PRODUCTS = [
    "kettle", "lamp", "backpack", "toaster", "keyboard", "umbrella", "blender", "watch", "chair", "tent",
    "camera", "jacket", "printer", "mirror", "fan", "suitcase", "radio", "helmet", "heater", "bicycle",
]  # fmt: skip
COMPLAINTS = {
    "My {} arrived broken.": "a replacement",
    "You sent me the wrong {}.": "a replacement",
    "A part of my new {} is missing.": "a replacement",
    "I was charged twice for my {}.": "a refund",
    "The {} that I paid for never came.": "a refund",
    "I cancelled my order for the {}, but you took my money.": "a refund",
}
HELD_OUT_PRODUCTS = 4


def rows_about(products: list[str]) -> list[dict[str, object]]:
    return [
        {
            "prompt": f'A customer writes: "{complaint.format(product)}" Write our reply.',
            "rubric": [
                {"criterion": f"The response offers {remedy}.", "weight": 2},
                {"criterion": f"The response mentions the {product}.", "weight": 1},
            ],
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
