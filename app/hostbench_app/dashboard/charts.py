from collections.abc import Mapping
from typing import Any

import altair as alt
import pandas as pd

from hostbench_fleet.ranking.estimates import Estimate

# Reads on both the light and the dark theme.
_BLUE = "#2F8FCC"
_ROW_PIXELS = 26


def interval_chart(estimates: Mapping[str, Estimate], title: str, number_format: str) -> Any:
    """A dot and its interval for each name, in the order given."""
    rows = [
        {"type": name, **vars(each)} for name, each in estimates.items() if each.value is not None
    ]
    axis = alt.Axis(format=number_format, tickCount=5, grid=True, labelFlush=False)
    scale = alt.Scale(zero=False, padding=8)
    base = alt.Chart(pd.DataFrame(rows, columns=["type", "value", "low", "high", "n"])).encode(
        y=alt.Y(
            "type:N",
            sort=list(estimates),
            title=None,
            axis=alt.Axis(labelLimit=260, labelFlush=False),
        ),
        tooltip=[
            alt.Tooltip("type:N"),
            *(alt.Tooltip(f"{name}:Q", format=number_format) for name in ("value", "low", "high")),
            alt.Tooltip("n:Q", title="boots"),
        ],
    )
    bars = base.mark_rule(color=_BLUE, strokeWidth=2).encode(
        x=alt.X("low:Q", title=title, axis=axis, scale=scale), x2="high:Q"
    )
    dots = base.mark_circle(color=_BLUE, size=70, opacity=1).encode(x="value:Q")
    return (bars + dots).properties(height=_ROW_PIXELS * len(rows) + 70)
