"""Values of atlas regions, plotted on four surface views and two slices of the brain."""

from itertools import pairwise

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy import ndimage

from omicweave.report.plots.common import DIVERGING_COLORMAP, GRAY, create_figure

UNWEIGHTED_COLOR = "#ECEEF0"
SMOOTHING_MM = 1.3
MIN_PATCH_AREA_MM2 = 12
MIDLINE_OFFSET_MM = 4
"""Offset of the medial views from the midline, which excludes contralateral labels."""


def plot_brain_regions(volume: np.ndarray, values: dict[int, float], colorbar_label: str) -> Figure:
    """Color the regions of an atlas by their values.

    Parameters
    ----------
    volume : ndarray of shape (n_x, n_y, n_z)
        Region labels in RAS orientation; 0 is the background.
    values : dict of int to float
        Value by region label.
    colorbar_label : str
        Label of the colorbar.
    """
    ranked_labels = sorted(values, key=lambda label: -abs(values[label]))
    color_limit = abs(values[ranked_labels[0]]) or 1.0
    mappable = ScalarMappable(Normalize(-color_limit, color_limit), DIVERGING_COLORMAP)
    face_colors = {label: mappable.to_rgba(np.array(v)) for label, v in values.items() if v}
    figure = create_figure(3.9)
    axes = figure.subplots(2, 3)
    views = compute_brain_views(volume, ranked_labels)
    for ax, (title, labels) in zip(axes.flat, views.items(), strict=True):
        _draw_regions(ax, labels, face_colors)
        ax.set_title(title, loc="center", weight="normal", size=8.5)
    colorbar = figure.colorbar(mappable, ax=axes, label=colorbar_label, shrink=0.55, aspect=18)
    colorbar.outline.set_visible(False)
    return figure


def compute_brain_views(volume: np.ndarray, ranked_labels: list[int]) -> dict[str, np.ndarray]:
    """Compute the label images of the lateral, medial, axial and coronal views.

    Parameters
    ----------
    volume : ndarray of shape (n_x, n_y, n_z)
        Region labels in RAS orientation.
    ranked_labels : list of int
        Labels by decreasing absolute value. The coronal slice passes through the first.

    Returns
    -------
    dict of str to ndarray
        Images indexed by (horizontal, vertical) position, by view title.
    """
    brain = volume[ndimage.find_objects((volume > 0).astype(np.uint8))[0]]
    left, right = np.array_split(brain, 2)
    coronal_index = (brain == ranked_labels[0]).sum(axis=(0, 2)).argmax()
    left_counts, right_counts = (np.bincount(side.ravel(), minlength=256) for side in (left, right))
    is_midline = np.minimum(left_counts, right_counts) > 0.3 * np.maximum(left_counts, right_counts)
    is_midline[ranked_labels] = False  # an unweighted brain stem would occlude adjacent regions
    medial_left, medial_right = (np.where(is_midline[side], 0, side) for side in (left, right))
    return {
        "Left, lateral": _project_first_label(left)[::-1],
        "Right, lateral": _project_first_label(right[::-1]),
        "Axial slice (left on the left)": brain[:, :, brain.shape[2] // 2],
        "Left, medial": _project_first_label(medial_left[:-MIDLINE_OFFSET_MM][::-1]),
        "Right, medial": _project_first_label(medial_right[MIDLINE_OFFSET_MM:])[::-1],
        "Coronal slice (left on the left)": brain[:, coronal_index, :],
    }


def _project_first_label(hemisphere: np.ndarray) -> np.ndarray:
    """Return the first non-zero label along axis 0."""
    return np.take_along_axis(hemisphere, (hemisphere > 0).argmax(axis=0)[None], axis=0)[0]


def _draw_regions(ax: Axes, labels: np.ndarray, face_colors: dict[int, np.ndarray]) -> None:
    image = np.pad(labels.T, 5)
    regions = np.unique(image)
    blurred = [ndimage.gaussian_filter((image == k).astype("f4"), SMOOTHING_MM) for k in regions]
    highest, second_highest = np.sort(blurred, axis=0)[[-1, -2]]
    patches = []
    for label, membership in zip(regions[1:], blurred[1:], strict=True):
        margin = membership - np.where(membership == highest, second_highest, highest)
        for ring in contour_generator(z=margin).lines(0):  # margin is 0 on the region boundary
            points = np.asarray(ring)
            area = sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in pairwise(points.tolist())) / 2
            if abs(area) >= MIN_PATCH_AREA_MM2:  # an interior ring has negative area
                color = face_colors.get(int(label), UNWEIGHTED_COLOR) if area > 0 else "white"
                patches.append((abs(area) + (area < 0), points[::2], color))
    _, outlines, colors = zip(*sorted(patches, key=lambda patch: -patch[0]), strict=True)
    ax.add_collection(PolyCollection(outlines, facecolors=colors, edgecolors=GRAY, linewidths=0.3))
    ax.set(xlim=(0, image.shape[1]), ylim=(0, image.shape[0]), aspect="equal")
    ax.set_axis_off()
