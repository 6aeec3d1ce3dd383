# /// script
# requires-python = ">=3.10"
# dependencies = ["pandas", "matplotlib"]
# ///
"""Total the made-up sales in sales.csv by region and month, and draw them."""

import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"])
sales["revenue"] = sales["units"] * sales["unit_price"]
sales["month"] = sales["date"].dt.strftime("%Y-%m")
revenue = sales.pivot_table(index="month", columns="region", values="revenue", aggfunc="sum")
print(revenue.round(2))

revenue.plot.bar(title="Revenue by month and region", ylabel="revenue", rot=0)
plt.show()
