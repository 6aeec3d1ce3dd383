"""A sandbox with a file, a host function and a shell command."""

from cellar import Sandbox


def price(item: str) -> float:
    """Returns an item's price in euros."""
    return {"tea": 2.5, "cake": 4.0}[item]


with Sandbox(functions=[price]) as sandbox:
    sandbox.write_file("order.txt", "tea\ntea\ncake\n")
    sandbox.run_code("items = open('order.txt').read().split()")
    print("Total:", sandbox.run_code("sum(price(item) for item in items)").text)
    print("Lines:", sandbox.exec("wc -l < order.txt").stdout.strip())
