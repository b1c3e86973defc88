import re

import numpy as np
import pytest

import nntrainer_core as nn

CLEAN = "a,b,kind\n1.5,-2,dog\n1234.25,0.5,cat\n3,4,dog\n"


@pytest.fixture
def table(tmp_path):
    def table(text, **properties):
        (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return nn.producer("csv", path=path, **properties)

    return table


@pytest.mark.parametrize(
    ("text", "properties"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        ("Pets, 2024,,\n,,\n\n" + CLEAN.replace("\n", ",\n,,\n"), {}),
        ("Pets, all\nMay, 2024\na;b;kind\n1,5;-2;dog\n1.234,25;0,5;cat\n3;4;dog", {}),
        ('a,b,kind\n"1.5", \u22122 , dog\n"1,234.25",5e-1,Cat\n3,4,DOG\n', {}),
        (CLEAN.partition("\n")[2], {}),
        (",a,b,kind\n0,1.5,-2,dog\n1,1234.25,0.5,cat\n2,3,4,dog\n", {}),
        (CLEAN.replace("dog", "1").replace("cat", "0.0"), {}),
        (CLEAN.replace("dog", "10").replace("cat", "9"), None),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (
            'KIND,note,B, A\ndog,"x,\ny",-2,1.5\ncat,,0.5,1234.25\ndog,,4,3\n',
            {"inputs": "a, b", "labels": "kind"},
        ),
        ("a,b,c,d\n1.5,-2,0,1\n1234.25,0.5,1,0\n3,4,0,1\n", {"inputs": "a:b"}),
    ],
)
def test_a_spreadsheets_file_gives_what_a_clean_one_does(table, delivered, text, properties):
    if properties is None:  # only a training set may number classes anew
        with pytest.raises(nn.Error, match="row 2, column 'kind': found '10'"):
            delivered(table(text), shape=2)
        return
    x, y = delivered(table(text, **properties), shape=2)
    assert x.reshape(3, 2).tolist() == [[1.5, -2], [1234.25, 0.5], [3, 4]]
    assert y.reshape(3, 2).tolist() == [[0, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("T\n\na,b,k\n1,2,0\n1,n/a,1\n", "row 5, column 'b': found 'n/a'"),
        ("a,b,k\n1,,0\n", "row 2, column 'b': the cell is empty"),
        ("a,b,k\n1,2,0\n1,2\n", "row 3, column 'k': the cell is empty"),
        *((f"a,b,k\n1,{x},0\n", f"'b': found '{x}'") for x in ("nan", "1e39", "1_0", "5%")),
        ("a,b,k\n1,2,0\n1,2,0\n1,5,2,0\n", "row 4 has 4 cells"),
        ("a;b;k\n1.234;2;0\n", "row 2, column 'a': '1.234' could have decimals or thousands"),
        ("a;b;k\n1,5;2.5;0\n", "column 'b': found '2.5', but it needs a number with the decimal"),
        ("1,n/a,0\n1,2,1\n", "could be the header or a sample"),
        ("a,b,k\n1,2,cat\n1,2,cta\n1,2,cat\n1,2,dog\n1,2,dog\n1,2,ox\n1,2,ox", "'cta' (row 3"),
        ("a,b,k\n1,2,cat\n1,2,dog\n", "found 2 classes"),
        ("a,b,c,k\n1,2,3,0\n", "found 3 input columns"),
        ("a,a,k\n1,2,0\n", "2 columns are named 'a'"),
        ('a,b,k\n1,2,"0\n1,2,1\n', "row 2: unexpected end of data"),
        ("a,b,k\n", "no samples"),
        ("", "no rows"),
        (b"a,b,k\n1,2,\xe9\n", "not text in utf-8"),
    ],
)
def test_a_fault_is_named_before_any_step(table, classifier, text, cause):
    model = classifier(2)
    with pytest.raises(nn.Error, match=r"t\.csv: .*" + re.escape(cause)):
        model.fit(table(text))
    assert (model.iteration, model.class_names) == (0, None)


def test_categories_feed_two_embeddings_and_keep_their_numbers(table, tmp_path):
    layers = [
        nn.layer("embedding", name="user", input_shape=1, in_dim=3, out_dim=2),
        nn.layer("embedding", name="film", input_shape=1, in_dim=3, out_dim=2),
        nn.layer("concat", input_layers="user,film", axis=3),
        nn.layer("fully_connected", unit=1),
    ]
    model = nn.Model(layers, loss="mse", optimizer="adam")
    text = "film,user,stars\nUp,70,4.5\nJaws,9,1\n"
    model.fit(table(text, inputs="user,film", categories="user,film", standardize=True))
    model.save(tmp_path / "m.safetensors")
    with pytest.warns(UserWarning, match="row 3, column 'film'.*'Heat'"):
        found = nn.Model.load(tmp_path / "m.safetensors").predict(
            table("user,film\n70,jaws\n9,Heat")
        )
    np.testing.assert_array_equal(found, model.predict([np.array([2, 1]), np.array([1, 0])]))


def pair_model():
    layers = [nn.layer("fully_connected", input_shape=2, unit=2, activation="softmax")]
    return nn.Model(layers, loss="cross", optimizer="sgd")


@pytest.mark.parametrize(
    ("header", "properties"),
    [("", {"header": False, "categories": "1, 2"}), ("a,b,kind\n", {"categories": "a, b"})],
)
def test_a_first_row_of_known_words_is_a_sample(table, header, properties):
    (model := pair_model()).fit(table(header + "red,big,yes\nblue,small,no\n", **properties))
    found = model.predict(table("Red,big\nblue,small\n"))
    np.testing.assert_array_equal(found, model.predict(np.array([[2, 1], [1, 2]])))


def test_a_point_is_in_doubt_after_a_training_set_with_decimal_commas(table):
    (model := pair_model()).fit(table("a\tb\tkind\n1.500\t2,5\tyes\n2\t3\tno\n"))
    with pytest.raises(nn.Error, match="could have decimals or thousands"):
        model.predict(table("a\tb\n1.500\t2\n"))
    found = model.predict(table("a,b\n1.500,2\n"))
    np.testing.assert_array_equal(found, model.predict(np.array([[1.5, 2]])))


@pytest.mark.parametrize("name", ["", "Summe"])
def test_a_row_of_sums_is_named_whatever_it_is_called(table, name):
    (model := pair_model()).fit(table(CLEAN))
    with pytest.warns(UserWarning, match="row 5 is the sum of the rows above"):
        model.predict(table(f"who,a,b\nx,0.1,2\ny,0.2,7\nz,4,1\n{name},4.3,10\n"))


def test_a_stretch_of_columns_that_runs_backwards_is_refused(table):
    with pytest.raises(nn.Error, match=r"'b:a' .* runs backwards"):
        pair_model().fit(table(CLEAN, inputs="b:a"))


@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize("order", ["size coat kind", "kind coat size", "coat size kind"])
def test_one_column_with_decimal_commas_among_words(table, delimiter, order):
    columns = {"size": ["20,5", "31,5"], "coat": ["long", "short"], "kind": ["cat", "dog"]}
    rows = zip(*([name, *columns[name]] for name in order.split()), strict=True)
    text = "\n".join(map(delimiter.join, rows))
    given = {"inputs": "size, coat", "labels": "kind", "categories": "coat"}
    (model := pair_model()).fit(table(text, **given))
    found = model.predict(table(text))
    np.testing.assert_array_equal(found, model.predict(np.array([[20.5, 1], [31.5, 2]])))
