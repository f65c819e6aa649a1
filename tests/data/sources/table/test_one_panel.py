"""One clean panel, written in many ways, gives its own sequences or a refusal, and never other values."""

import random

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.table import Table
from seqexp.errors import UserError

SHOPS = ["harbour", "market", "station"]
DATES = [
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%Y/%m/%d",
    "%Y%m%d",
]
CALENDARS = {"D": ("2023-02-20", 45), "W-MON": ("2022-11-07", 30), "MS": ("2021-03-01", 30), "B": ("2024-01-08", 40)}


def clean_panel(start, periods, freq):
    dates = pd.date_range(start, periods=periods, freq=freq)
    panel = pd.MultiIndex.from_product([SHOPS, dates], names=["shop", "date"]).to_frame(index=False)
    return panel.assign(sales=np.random.default_rng(0).normal(100, 15, len(panel)).round(2))


def written(panel, rng):
    """The file's bytes."""
    orders = [panel, panel[::-1], panel.sort_values("date"), panel.sort_values("date")[::-1]]
    frame = rng.choice([*orders, panel.sample(frac=1, random_state=rng.randrange(100))]).copy()
    if rng.random() < 0.3:
        frame["shop"] = [rng.choice([name, name, name, name.upper(), name.title()]) for name in frame.shop]
    frame = frame[rng.sample(list(frame), 3)].rename(columns=rng.choice([str.lower, str.upper, str.title]))
    frame = frame.rename(columns={"shop": rng.choice(["shop", "where"])})
    separator, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
    decimal = "." if separator == "," else rng.choice(".,")
    text = frame.to_csv(index=False, sep=separator, decimal=decimal, date_format=rng.choice(DATES), lineterminator=end)
    empty_row = 2 * separator + end  # as a spreadsheet saves it
    title = rng.choice(["", "", f"Sales by shop{end}{end}", f"Sales by shop{empty_row}{empty_row}"])
    text = title + text + rng.choice(["", 3 * empty_row])
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def read(file):
    return Table(train=str(file), target="sales", target_role="series", valid_share=0, test_share=0).read("forecast")


@pytest.mark.parametrize("freq", CALENDARS)
def test_every_way_to_write_a_panel_gives_its_sequences(tmp_path, freq):
    panel = clean_panel(*CALENDARS[freq], freq)
    inner = panel.index[(panel.date > panel.date.min()) & (panel.date < panel.date.max())].tolist()
    for seed in range(40):
        rng = random.Random(f"{freq} {seed}")
        dropped = rng.sample(inner, rng.choice([0, 0, 2, 8]))
        (tmp_path / "t.csv").write_bytes(written(panel.drop(dropped), rng))
        dataset = read(tmp_path / "t.csv")
        assert sorted(one.id.lower() for one in dataset.train) == SHOPS, seed
        for one in dataset.train:
            rows = panel[panel.shop == one.id.lower()]
            assert list(one.times) == list(rows.date), seed
            np.testing.assert_array_equal(one.values.T, [rows.sales.mask(rows.index.isin(dropped))], f"seed {seed}")


def test_only_dates_that_can_be_read_in_two_ways_are_refused(tmp_path):
    panel = clean_panel("2023-03-01", 12, "D")
    (tmp_path / "t.csv").write_text(panel.to_csv(index=False, date_format="%d/%m/%Y"))
    with pytest.raises(UserError, match=r"data\.time_format"):
        read(tmp_path / "t.csv")
