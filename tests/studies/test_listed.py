import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amhr

ROW = {"image": "synthetic-0100.bmp", "layer": "backbone.features.0", "index": [1, 2, 3], "bit": 30}


def test_a_runs_own_list_gives_its_trials_again(detector, scenes, tmp_path):
    job = {"trials": 90, "images": 3, "site": "all", "dtype": "int8", "bits": "4-7", "adjacent": 2}
    first = amhr.inject(detector, scenes, **job, out=tmp_path)
    for options in ({}, job | {"engine": "reference"}):
        again = amhr.inject(detector, scenes, faults_from=tmp_path / "trials.parquet", **options)
        assert again.trials.equals(first.trials)
    some = first.trials.filter(first.trials["sdc"])
    assert amhr.inject(detector, scenes, faults_from=some).trials.equals(some)


def test_a_list_needs_only_four_columns_in_any_type_that_holds_them(detector, scenes):
    table = pa.Table.from_pylist([ROW, ROW | {"image": scenes.train[0].name}, ROW | {"bit": 31}])
    as_saved_by_a_dataframe = table.cast(
        pa.schema(
            {
                "image": pa.dictionary(pa.int32(), pa.string()),
                "layer": pa.large_string(),
                "index": pa.large_list(pa.int32()),
                "bit": pa.float64(),
            }
        )
    )
    trials = amhr.inject(detector, scenes, faults_from=as_saved_by_a_dataframe).trials
    assert trials.select(list(ROW)).to_pylist() == table.to_pylist()
    assert trials["after"][2].as_py() == -trials["before"][0].as_py()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"layer": "backbone.features.1"}, {}, "does not list"),
        ({"image": "synthetic-0100.png"}, {}, "Did you mean 'synthetic-0100.bmp'"),
        ({"index": [16, 0, 0]}, {}, r"outside the output of backbone.features.0, which is \[16, 128, 128\]"),
        ({"index": [1, None, 3]}, {}, "gap in its index"),
        ({"index": "1,2,3"}, {}, "string in column 'index'"),
        ({"bit": 32}, {}, "bits from 0 to 31"),
        ({"bit": 2.5}, {}, "double in column 'bit'"),
        ({"bit": None}, {}, "empty cell in column 'bit'"),
        ({"site": "bias"}, {}, "one of the sites"),
        ({"call": 1}, {}, "cannot fire"),
        ({"site": "weight", "parameter": "bias"}, {}, "parameters are"),
        ({"dtype": "float32"}, {"dtype": "int8"}, "counts its bits in float32"),
        ({}, {"trials": 5}, "Leave out --trials"),
        ({}, {"bits": "mantissa"}, "outside --bits"),
        ({}, {"site": "weight"}, "outside --site"),
        ({}, {"layers": "head.*"}, "outside --layers"),
        ({}, {"split": "train"}, "Leave out --split"),
    ],
)
def test_a_wrong_list_is_named(detector, scenes, change, options, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.inject(detector, scenes, faults_from=pa.Table.from_pylist([ROW | change]), engine="reference", **options)


def test_a_wrong_file_is_named(detector, scenes, tmp_path):
    (tmp_path / "text.parquet").write_text("image,layer\n")
    pq.write_table(pa.table({"image": ["a"]}), tmp_path / "short.parquet")
    pq.write_table(pa.Table.from_pylist([ROW])[:0], tmp_path / "empty.parquet")
    causes = {
        "text": "not a whole Parquet",
        "short": "no column 'layer'",
        "empty": "has 0 rows",
        "absent": "not a file",
    }
    for name, message in causes.items():
        with pytest.raises(amhr.InputError, match=message):
            amhr.inject(detector, scenes, faults_from=tmp_path / f"{name}.parquet")
