"""`python -m examples.figures [NAME...]` draws docs/figures and prints the tables of the docs."""

import argparse
import warnings

import matplotlib
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from . import beliefs, corruption, gallery, iris, measures, risk, shift, toys

EXPERIMENTS = {
    "toys": toys.run,
    "iris": iris.run,
    "corruption": corruption.run,
    "beliefs": beliefs.run,
    "risk": risk.run,
    "measures": measures.run,
    "shift": shift.run,
    "gallery": gallery.run,
}

parser = argparse.ArgumentParser(prog="python -m examples.figures", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(EXPERIMENTS)}")
names = parser.parse_args().names or list(EXPERIMENTS)
if not set(names) <= set(EXPERIMENTS):
    parser.error(f"expected names among {', '.join(EXPERIMENTS)}, got {', '.join(names)}")

matplotlib.use("Agg")
matplotlib.rcParams.update({"font.size": 9, "axes.titlesize": 10})
warnings.simplefilter("ignore", ConvergenceWarning)  # networks train for a fixed number of epochs
with threadpool_limits(1):  # these matrices are too small for threads to help
    for name in names:
        print(f"\n## {name}", flush=True)
        EXPERIMENTS[name]()
