"""Tables and columns of pandas, Polars and Arrow."""

import decimal

import numpy as np
import pytest
from same import assert_same

import flashkmeans
from flashkmeans import InputWarning
from flashkmeans._inputs import open_data

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::flashkmeans.InputWarning")


def polars(arrow):
    return pytest.importorskip("polars").from_arrow(arrow)


def arrow_backed(arrow):
    return arrow.to_pandas(types_mapper=pd.ArrowDtype)


def fixed(x):
    return pa.FixedSizeListArray.from_arrays(pa.array(x.ravel()), x.shape[1])


LISTS = {
    "list": lambda x: pa.array(list(x)),
    "large list": lambda x: pa.array(list(x), pa.large_list(pa.int64())),
    "fixed": fixed,
    "half": lambda x: fixed(x.astype(np.float16)),
    "sliced": lambda x: pa.array(list(np.vstack([x[:3] + 1, x, x[:2]])))[3:-2],
    "sliced fixed": lambda x: fixed(np.vstack([x[:3] + 1, x]))[3:],
    "chunks": lambda x: pa.chunked_array([fixed(x[:0]), fixed(x[:250]), fixed(x[:0]), fixed(x[250:])]),
    "nested": lambda x: pa.array(x.reshape(-1, 3, 4).tolist()),
    "tensor": lambda x: pa.FixedShapeTensorArray.from_numpy_ndarray(x.reshape(-1, 3, 4)),
    "pandas arrays": lambda x: pd.Series(list(x), index=range(len(x), 0, -1)),
    "pandas values": lambda x: pd.Series(list(x)).values,
    "pandas extension": lambda x: arrow_backed(fixed(x)).array,
    "pandas lists": lambda x: pd.Series(x.tolist()),
    "pandas on arrow": lambda x: arrow_backed(fixed(x)),
    "polars list": lambda x: polars(pa.array(list(x))),
    "polars array": lambda x: polars(fixed(x)),
}
TABLES = {
    "arrow": lambda table: table,
    "record batch": lambda table: table.to_batches()[0],
    "pandas": lambda table: table.to_pandas(),
    "nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas on arrow": arrow_backed,
    "polars": polars,
}
each_table = pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)


@pytest.mark.parametrize("make", LISTS.values(), ids=LISTS)
def test_a_column_of_lists_is_a_matrix(x, make):
    expected = flashkmeans.fit(x, init=x[:5])
    assert_same(flashkmeans.fit(make(x), init=make(x[:5])), expected)
    np.testing.assert_array_equal(flashkmeans.fit(make(x), init=x[:5], row_offsets=[0, 600]).labels, expected.labels)


def test_arrow_memory_is_not_copied_whole(x):
    assert np.shares_memory(open_data(fixed(x)).array, x)
    assert open_data(LISTS["chunks"](x)).array is None


@pytest.mark.parametrize("chunk_rows", [600, 100])
@pytest.mark.parametrize(
    ("row", "message"), [(None, "a missing value"), ([1.0] * 11 + [None], "a missing value"), ([1.0], "a list of 1")]
)
@pytest.mark.parametrize("place", [1, 417])
def test_a_bad_list_is_named(x, chunk_rows, row, message, place):
    rows = x.tolist()
    rows[place] = row
    column = pa.chunked_array([rows[first : first + chunk_rows] for first in range(0, 600, chunk_rows)])
    with pytest.raises(ValueError, match=f"row {place} of x holds {message}"):
        flashkmeans.fit(column, 3)


@each_table
def test_the_column_of_vectors_is_found_or_named(x, convert):
    table = pa.table({"id": np.arange(600), "text": ["a"] * 600, "vector": fixed(x)})
    with pytest.warns(InputWarning, match="column 'vector' holds vectors"):
        assert_same(flashkmeans.fit(convert(table), 4), flashkmeans.fit(x, 4))
    two = convert(table.append_column("other", fixed(x + 1)))
    with pytest.raises(ValueError, match="dataset=: column 'vector', column 'other'"):
        flashkmeans.fit(two, 4)
    assert_same(flashkmeans.fit(two, 4, dataset="other"), flashkmeans.fit(x + 1, 4))


@each_table
def test_columns_of_any_number_type_keep_their_values(x, convert):
    columns = {
        "flag": x[:, 0] > 50,
        "small": (x[:, 1] - 50).astype(np.int8),
        "large": x[:, 2].astype(np.int64) + 2**52,
        "real": x[:, 3] / 7,
    }
    for names in (["flag", "small"], list(columns)):
        result = flashkmeans.fit(convert(pa.table(columns).select(names)), 4)
        assert_same(result, flashkmeans.fit(np.column_stack([columns[name].astype(float) for name in names]), 4))
        assert result.columns == names


def test_rarer_number_types():
    frame = pd.DataFrame({"a": pd.Categorical([3]), "b": pd.arrays.SparseArray([2.0]), "c": [decimal.Decimal("0.3")]})
    assert flashkmeans.fit(frame, 1).centroids.tolist() == [[3, 2, 0.3]]


@each_table
def test_what_is_no_feature_gets_a_warning(x, convert):
    table = convert(pa.table({"a": x[:, 0], "name": ["n"] * 600, "b": x[:, 1]}))
    with pytest.warns(InputWarning, match="left out as not numbers: column 'name'"):
        assert_same(flashkmeans.fit(table, 4), flashkmeans.fit(x[:, :2], 4))
    with pytest.raises(TypeError, match="no numbers or vectors in column 'name'"):
        flashkmeans.fit(table, 4, columns=["a", "name"])
    with pytest.warns(InputWarning, match="user_id"):
        flashkmeans.fit(convert(pa.table({"user_id": x[:, 0], "b": x[:, 1]})), 4)


@each_table
def test_bad_values_are_named(convert):
    with pytest.raises(ValueError, match=r"row 1\b.*(missing value|NaN)"):
        flashkmeans.fit(convert(pa.table({"a": [1.5, 2], "b": [1, None]})), 1)
    with pytest.raises(ValueError, match="row 1 holds 9007199254740993"):
        flashkmeans.fit(convert(pa.table({"a": [1.5, 2], "b": [1, 2**53 + 1]})), 1)


def test_a_stored_index_is_left_out(x):
    frame = pd.DataFrame(x[:, :2], columns=["a", "b"], index=np.arange(600) ** 2)
    with pytest.warns(InputWarning, match="left out as an index"):
        assert_same(flashkmeans.fit(pa.Table.from_pandas(frame), 4), flashkmeans.fit(frame, 4))


def test_a_column_may_give_the_weights(x):
    weights = np.arange(600) % 3
    expected = flashkmeans.fit(x, 4, weights=weights)
    for column in (pd.Series(weights, dtype="Int64"), pa.chunked_array([weights[:9], weights[9:]])):
        assert_same(flashkmeans.fit(x, 4, weights=column), expected)


def test_numbers_among_text_are_not_left_out():
    with pytest.raises(TypeError, match="column 'b' holds neither"):
        flashkmeans.fit(pd.DataFrame({"a": [1, 2], "b": [1.5, "n/a"]}), 1)
