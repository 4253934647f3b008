"""Copy a batch's inputs into the layout that `tile_passes` reads."""

from numpy.typing import NDArray

from raysearch.engine.kernels.native import view_floats, view_integers

MAX_SPARSE_DENSITY = 0.3
"""Inputs with at most this fraction of nonzero values are multiplied as a sparse matrix."""
DENSITY_SAMPLE_ROWS = 4


def load_batches(
    batches: NDArray,
    columns: NDArray,
    source: int,
    group_stride: int,
    column_stride: int,
    row_stride: int,
    row_count: int,
) -> None:
    """Fill each of `batches` with the `columns` of its group of `source`, as dense or as sparse."""
    is_contiguous = column_stride == 1
    for index, column in enumerate(columns):
        is_contiguous &= column == index
    for group, batch in enumerate(batches):
        x, values = view_floats(source + group * group_stride), view_floats(batch.values)
        starts, indices = view_integers(batch.starts), view_integers(batch.indices)
        sample_rows, count = min(row_count, DENSITY_SAMPLE_ROWS), 0
        for row in range(sample_rows):
            for column in columns:
                count += x[row * row_stride + column * column_stride] != 0
        batch.is_sparse = count <= MAX_SPARSE_DENSITY * sample_rows * len(columns)
        count = 0
        for row in range(row_count):
            x = view_floats(source + group * group_stride + row * row_stride)
            if batch.is_sparse:
                for index, column in enumerate(columns):  # Without a branch to mispredict.
                    value = x[column * column_stride]
                    values[count], indices[count] = value, index
                    count += value != 0
                starts[row + 1] = count
            elif is_contiguous:  # This loop is vectorized.
                for index in range(len(columns)):
                    values[row * len(columns) + index] = x[index]
            else:
                for index, column in enumerate(columns):
                    values[row * len(columns) + index] = x[column * column_stride]


def transpose_tiles(batches: NDArray, input_count: int, row_count: int, tile_rows: int) -> None:
    """Sort the entries of each sparse tile by their column, with a counting sort."""
    for batch in batches:
        if not batch.is_sparse:
            continue
        starts, indices = view_integers(batch.starts), view_integers(batch.indices)
        values, tile_values = view_floats(batch.values), view_floats(batch.tile_values)
        tile_indices = view_integers(batch.tile_indices)
        for tile, first_row in enumerate(range(0, row_count, tile_rows)):
            stop_row = min(first_row + tile_rows, row_count)
            # Each element holds its column's count, then its start, and at last its end.
            ends = view_integers(batch.tile_starts + tile * input_count + 1)
            for column in range(input_count):
                ends[column] = 0
            for entry in range(starts[first_row], starts[stop_row]):
                ends[indices[entry]] += 1
            position = starts[first_row]
            for column in range(input_count):
                ends[column], position = position, position + ends[column]
            for row in range(first_row, stop_row):
                for entry in range(starts[row], starts[row + 1]):
                    position = ends[indices[entry]]
                    tile_values[position], tile_indices[position] = values[entry], row - first_row
                    ends[indices[entry]] = position + 1
