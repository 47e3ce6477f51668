"""Real data sets as users would first give them: columns in their own units, ids as categories, and leaks dropped."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpdask import Dataset, ingest


class RealSet(NamedTuple):
    file: str
    """In the folder of `workflows.datasets`."""
    options: dict[str, Any]
    """Of `ingest`."""
    is_held_out: bool = False
    """It had no part in choosing the solver's methods or constants."""

    @property
    def name(self) -> str:
        return Path(self.file).name.partition(".")[0]

    def load(self, folder: Path) -> Dataset:
        source = folder / self.file
        with warnings.catch_warnings(action="ignore"):
            if source.suffix == ".npz":
                with np.load(source) as arrays:
                    return ingest(arrays["X"], y=arrays["y"])
            return ingest(source, **self.options)


def _table(label: str, drop: str = "", categorical: str = "", **others: Any) -> dict[str, Any]:
    return {"label": label, "drop": drop.split(), "categorical": categorical.split(), **others}


_LOAN_LEAKS = "sub_grade interest_rate installment balance paid_total paid_principal paid_interest paid_late_fees"
_ACCESS_CODES = "RESOURCE MGR_ID ROLE_ROLLUP_1 ROLE_ROLLUP_2 ROLE_DEPTNAME ROLE_TITLE ROLE_FAMILY_DESC ROLE_FAMILY"

REAL_SETS = [
    RealSet("tables/adult.csv.gz", _table("class")),
    RealSet("tables/credit_default.csv.gz", _table("default")),
    RealSet("tables/covertype_15k.csv.gz", _table("Cover_Type", drop="Id")),
    RealSet(
        "tables/hotel_bookings.csv.gz",
        _table("is_canceled", drop="reservation_status reservation_status_date", categorical="agent company"),
    ),
    RealSet("tables/loans_grade.csv.gz", _table("grade", drop=f"{_LOAN_LEAKS} loan_status")),
    RealSet("logs/amazon_access.csv.gz", _table("ACTION", categorical=f"{_ACCESS_CODES} ROLE_CODE")),
    RealSet(
        "logs/talkingdata_clicks.csv.gz",
        _table("is_attributed", drop="attributed_time", categorical="ip app device os channel"),
    ),
    RealSet(
        "logs/grocery_transactions.parquet",
        _table("discounted", drop="basket_id", categorical="household_id store_id product_id manufacturer_id"),
    ),
    RealSet("kernel/covertype_93k.csv.gz", _table("Cover_Type")),
    RealSet("kernel/shuttle.csv.gz", _table("target")),
    RealSet("kernel/ijcnn1.test.svm.gz", {}),
    RealSet("kernel/w8a.svm.gz", {}),
    RealSet("sparse/imdb.train.svm.gz", {}),
    RealSet("sparse/reuters_r8.train.svm.gz", {}),
    RealSet("text/banking77.train.csv.gz", _table("category", text="text")),
    RealSet("wild/criteo_tiny.csv.gz", _table("Label", drop="Id")),
    RealSet("dense/arcene.npz", {}),
    RealSet("dense/coil20.npz", {}),
    RealSet("tables/bank_marketing.csv.gz", _table("y", drop="duration"), is_held_out=True),
    RealSet("tables/diamonds.csv.gz", _table("cut"), is_held_out=True),
    RealSet("tables/telco_churn.csv.gz", _table("Churn", drop="customerID"), is_held_out=True),
    RealSet("tables/weather_aus.csv.gz", _table("RainTomorrow", drop="RISK_MM"), is_held_out=True),
    RealSet("logs/frappe.csv.gz", {"label": "label", "categorical": list(range(1, 11))}, is_held_out=True),
    RealSet("kernel/cod_rna.test.svm.gz", {}, is_held_out=True),
    RealSet("kernel/magic.csv.gz", _table("target"), is_held_out=True),
    RealSet("sparse/dexter.train.svm.gz", {}, is_held_out=True),
    RealSet("text/ag_news.csv.gz", {"label": 0, "text": [1, 2]}, is_held_out=True),
    RealSet("wild/a9a", {}, is_held_out=True),
    RealSet("dense/isolet.npz", {}, is_held_out=True),
    RealSet("dense/orl_faces.npz", {}, is_held_out=True),
]
