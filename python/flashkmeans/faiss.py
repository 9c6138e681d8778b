"""Stand-ins for the training in FAISS: `Kmeans` for `faiss.Kmeans`, and `train(index, x)` for `index.train(x)`."""

from flashkmeans._faiss_indexes import train
from flashkmeans._faiss_kmeans import Kmeans

__all__ = ["Kmeans", "train"]
