import sys

from workflows.benchmarks.features import random_features
from workflows.benchmarks.kernels import kernel_svm
from workflows.benchmarks.linear import large_store, tall_svm
from workflows.benchmarks.lptype import large_lptype
from workflows.benchmarks.projections import dense_projection, sparse_projection
from workflows.benchmarks.reading import ingest_memory, text_ingest

FUNCTIONS = [dense_projection, sparse_projection, random_features, tall_svm, kernel_svm, large_lptype, large_store]
BENCHMARKS = {function.__name__: function for function in [*FUNCTIONS, text_ingest, ingest_memory]}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name]()
