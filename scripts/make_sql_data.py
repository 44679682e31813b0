"""Generate the database and the questions of the recipe sql: `python scripts/make_sql_data.py recipes/data/sql`."""

import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from make_episode_data import write

COLORS = ["red", "green", "blue", "black", "white", "yellow"]
THINGS = ["lamp", "chair", "kettle", "rug", "clock", "mug", "vase", "shelf", "towel", "basket"]
QUESTIONS = {
    "What is the price of the {thing}?": "SELECT price FROM products WHERE name = '{thing}'",
    "What color is the {thing}?": "SELECT color FROM products WHERE name = '{thing}'",
    "List the names of the {color} products.": "SELECT name FROM products WHERE color = '{color}'",
    "List the names of the products with a price above {n}.": "SELECT name FROM products WHERE price > {n}",
    "List the names of the products with a stock below {n}.": "SELECT name FROM products WHERE stock < {n}",
    "How many products have a price above {n}?": "SELECT COUNT(*) FROM products WHERE price > {n}",
    "What is the total stock of products with a price below {n}?": "SELECT SUM(stock) FROM products WHERE price < {n}",
    "What is the top price of products with a stock above {n}?": "SELECT MAX(price) FROM products WHERE stock > {n}",
}
TABLE = "CREATE TABLE products (name TEXT, color TEXT, price INTEGER, stock INTEGER)"
EXAMPLE = [
    {
        "role": "user",
        "content": f"List the colors of the products with a stock of 5.\n\nThe SQLite database:\n{TABLE};",
    },
    {"role": "assistant", "content": "SELECT color FROM products WHERE stock = 5"},
]
"""A model this small explains, and writes no query, unless it is shown one."""


def main(folder: Path) -> None:
    rng = random.Random(0)
    queries = {}
    while len(queries) < 300:
        question, query = rng.choice(list(QUESTIONS.items()))
        blanks = {"thing": rng.choice(THINGS), "color": rng.choice(COLORS), "n": rng.randint(15, 85)}
        queries[question.format(**blanks)] = query.format(**blanks)
    rows = [
        {"prompt": [*EXAMPLE, {"role": "user", "content": question}], "db_id": "shop", "query": query}
        for question, query in queries.items()
    ]
    write(folder, rng.sample(rows, len(rows)), held_out=60)

    (folder / "shop.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database, database:
        database.execute(TABLE)
        products = [(rng.choice(THINGS), rng.choice(COLORS), *rng.sample(range(1, 100), 2)) for _ in range(80)]
        database.executemany("INSERT INTO products VALUES (?, ?, ?, ?)", products)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
