"""The commands that need no labels: `neighbours` and `cluster`."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument

import rpdask
from rpdask.cli.commands.base import DataCommand, OutputKind
from rpdask.cli.commands.scoring import check_table, table_kind
from rpdask.cli.display import Facts
from rpdask.cli.options import READ, WRITTEN, Json, Missing, Overwrite, ReadOptions, Scale, Seed, TablePath, option
from rpdask.errors import InputError, check_choice, check_suffix
from rpdask.presenting import redacted

Width = Annotated[int | None, option("The width of the compressed rows. By default it is chosen.", "Model")]


@dataclass(kw_only=True)
class NeighboursCommand(DataCommand):
    """Write each query's nearest rows of DATA. The search is exact."""

    queries: Annotated[str, Argument(metavar="QUERIES", help="Rows with the columns of DATA."), READ]
    out: Annotated[str, Argument(metavar="OUT", help="A .csv or .parquet file."), WRITTEN]
    top: Annotated[int, option("How many neighbours each query gets.", "Model", metavar="K")] = 5
    metric: Annotated[str, option("euclidean or cosine.", "Model")] = "euclidean"
    k: Width = None
    scale: Scale = None
    missing_features: Missing = "error"
    seed: Seed = 0
    json: Json = False
    overwrite: Overwrite = False
    example = "neighbours train.zarr test.csv near.csv --top 10 --metric cosine"

    def check(self) -> None:
        from rpdask.cli.choices import with_scalers

        check_choice("--missing-features", self.missing_features, ["error", "zero"])
        check_suffix(self.out, [".csv", ".parquet"])
        check_table(self.out)
        width = "auto" if self.k is None else self.k
        search = rpdask.NearestNeighbors(self.top, metric=self.metric, n_components=width, random_state=self.seed)
        self.model: Any = with_scalers(self.scale, search)

    def run(self) -> Facts:
        from rpdask.datasets.dataset import without_labels
        from rpdask.estimators.inspection import write_neighbours

        query_reader = DataCommand(data=self.queries, reading=ReadOptions(transpose=self.reading.transpose))
        query_reader.many_passes = False
        query_reader.predicts = True
        with self.open_data() as data, query_reader.open_data(self.model.fit(without_labels(data))) as queries:
            if (self.reading.where or self.reading.last) and data.row_ids is None:
                raise InputError("With --where or --last, a row's number would not be its place in DATA. Give --id.")
            aligned = queries.align(self.model, self.missing_features)
            measured = write_neighbours(self.model, data, aligned, self.out, self.overwrite)
        return {
            "n_rows": len(data),
            "n_queries": len(queries),
            "share_measured_in_full": measured,
            "written": redacted(self.out),
        }


@dataclass(kw_only=True)
class ClusterCommand(DataCommand):
    """Find clusters by k-means, and write each row's cluster, in the input's order."""

    out: TablePath
    clusters: Annotated[int, option("How many to find.", "Model", metavar="N")]
    k: Width = None
    scale: Scale = None
    save: Annotated[str | None, option("Save the centres, for predict.", "Output", metavar="MODEL"), WRITTEN] = None
    seed: Seed = 0
    json: Json = False
    overwrite: Overwrite = False
    example = "cluster train.zarr clusters.csv --clusters 8"

    def check(self) -> None:
        from rpdask.cli.choices import with_scalers

        check_table(self.out)
        width = "auto" if self.k is None else self.k
        self.k_means = rpdask.KMeans(self.clusters, n_components=width, random_state=self.seed)
        self.model: Any = with_scalers(self.scale or "auto", self.k_means)

    def output_kind(self, output: str) -> OutputKind:
        return table_kind(output) if output == self.out else "archive"

    def run(self) -> Facts:
        from rpdask.datasets.dataset import without_labels
        from rpdask.datasets.export import PredictionRequest, write_table
        from rpdask.estimators.pipelines import first_rows, whole_model

        with self.open_data() as data:
            rows = first_rows(self.model.fit(without_labels(data)), data)
            table = PredictionRequest(keep=list(data.obs)).table(whole_model(self.model), rows, "KMeans")
            write_table(*table, self.out, self.overwrite, table_kind(self.out) == "parts", "predict")
        if self.save:
            rpdask.save(self.model, self.save, overwrite=self.overwrite)
        return {"n_rows": len(data), "inertia": self.k_means.inertia_, "written": redacted(self.out)}
