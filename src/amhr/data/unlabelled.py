"""Read a folder of images without labels."""

from posixpath import dirname

from amhr.data.catalogue import split_named
from amhr.data.dataset import Dataset, Sample
from amhr.data.folders import Tree, short_names
from amhr.data.splits import grouped, split_samples


def read_unlabelled(tree: Tree) -> Dataset:
    images = tree.require_images("Give a dataset's folder, a COCO .json, a YOLO data.yaml or a folder of images.")
    paths = list(images.values())
    samples = tuple(map(Sample, short_names(paths), paths))
    own = grouped(samples, (split_named(dirname(name)) for name in images))
    return Dataset(str(tree.root), (), samples, *split_samples(tree.root, samples, own))
