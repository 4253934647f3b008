"""Read files and tables, infer their columns and labels, split them and encode them as arrays."""

from raysearch.data.dataset import Dataset
from raysearch.data.inference.labels import NORMAL, UNLABELLED
from raysearch.data.loader import load_dataset
from raysearch.data.metadata import DataReport
from raysearch.data.preprocessing import Encoding
from raysearch.data.schema import Schema
from raysearch.data.streaming import PredictionBatch, stream_batches
from raysearch.data.table import Table, subsample_evenly
from raysearch.options import DataOptions

__all__ = [
    "NORMAL",
    "UNLABELLED",
    "DataOptions",
    "DataReport",
    "Dataset",
    "Encoding",
    "PredictionBatch",
    "Schema",
    "Table",
    "load_dataset",
    "stream_batches",
    "subsample_evenly",
]
