"""python -m workflows.papers OUT [DATA]

Draws the figures into the folder OUT. Fig. 3 needs Rätsch's benchmarks under DATA (see workflows/datasets.py).
"""

import sys
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from workflows.papers import discriminant, sketches, slides

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
out = Path(sys.argv[1])
figures = {"gaussian-classes": (discriminant.gaussian_classes, 4), "slides": (slides.all_claims, 8)}
figures["sketches"] = sketches.both_uses, 4
if sys.argv[2:]:
    figures["kernel-compression"] = partial(discriminant.kernel_compression, folder=Path(sys.argv[2])), 7.5
out.mkdir(parents=True, exist_ok=True)
for name, (draw, height) in figures.items():
    figure = Figure(figsize=(13, height), layout="constrained")
    draw(figure)
    for axes in figure.axes:
        axes.legend(fontsize="small")
        axes.tick_params("x", which="minor", labelbottom=False)
    figure.savefig(out / f"{name}.png", dpi=75)
    print(out / f"{name}.png", flush=True)
