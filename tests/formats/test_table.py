from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage


@pytest.mark.parametrize("shape", [(40, 50, 61), (1, 300, 170), (200, 333), (50_000,)])
@pytest.mark.parametrize("threshold", [-20, 30])
def test_the_table_is_scipys(gabion, shape, threshold):
    values = gabion.noise("f4", shape)
    np.save("a.npy", values)
    line = ["label", "a.npy", "b.npy", f"--threshold={threshold}", "--table"]
    gabion(*line, "a.csv")
    gabion(*line, "b.csv", "--ranks", 3, "--blocks", 50, "--memory", "12MiB")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()

    table = np.genfromtxt("a.csv", delimiter=",", names=True, ndmin=1)
    labels, count = ndimage.label(values > threshold)
    index, boxes = np.arange(1, count + 1), ndimage.find_objects(labels)
    assert_array_equal(table["label"], index)
    assert_array_equal(table["size"], np.bincount(labels.ravel())[1:])
    centroids = np.array(ndimage.center_of_mass(labels > 0, labels, index))
    for axis in range(len(shape)):
        assert_array_equal(table[f"start_{axis}"], [box[axis].start for box in boxes])
        assert_array_equal(table[f"stop_{axis}"], [box[axis].stop for box in boxes])
        assert_allclose(table[f"centroid_{axis}"], centroids[:, axis], rtol=1e-12)
    for name, measure in [("sum", ndimage.sum), ("mean", ndimage.mean), ("max", ndimage.maximum)]:
        assert_allclose(table[name], measure(values.astype("f8"), labels, index), atol=1e-7)


def test_the_preview_shows_each_component_in_its_colour_on_three_slices(gabion):
    values = np.zeros((20, 20, 20), "u1")
    values[8:12, 8:12, 8:12] = values[10, :2, :2] = 9
    np.save("a.npy", values)
    gabion("label", "a.npy", "b.npy", "--threshold", 1, "--preview", "a.png")
    panels = np.array_split(imagecodecs.imread("a.png"), 3, axis=1)
    colours = [{*map(tuple, panel.reshape(-1, 3).tolist())} - {(0, 0, 0)} for panel in panels]
    assert [len(found) for found in colours] == [2, 1, 1]
    assert colours[0] > colours[1] == colours[2]
