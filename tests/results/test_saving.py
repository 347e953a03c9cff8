"""`save` and `load`, and the files of every released format."""

import io
import json
import os
import zipfile

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsparse as js
from jaxsparse._saving import RESULTS, VERSION
from tests.saved.make import FRAME, HERE, X, observed, y

MODEL = HERE / "v1" / "RVMFit.npz"


@pytest.mark.parametrize("path", sorted(HERE.glob("v*/*.npz")), ids=lambda path: path.stem)
def test_released_files_open_whole_and_save_again(path, tmp_path):
    result = js.load(path)
    seen, expected = observed(result), json.loads(path.with_name("expected.json").read_text())
    expected = expected[path.stem]
    ours, theirs = (pd.read_json(io.StringIO(side.pop("frame"))) for side in (seen, expected))
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, atol=1e-5)
    classes = expected.pop("classes")
    if isinstance(result, js.LearningCurve):
        classes = ["healthy", "ill"]  # its first record holds none, though its studies had these
    assert seen["classes"] == classes
    if path == HERE / "v4" / "CVFit-cox.npz":
        # These were recorded relative to x = 0.
        seen["predictions"] = np.exp(result.linear_predictor(FRAME[:3]))
    for name, values in expected.items():
        np.testing.assert_allclose(seen[name], values, atol=1e-5)
    js.save(result, tmp_path / "again")
    assert repr(js.load(tmp_path / "again")) == repr(result)
    np.testing.assert_equal(
        *map(jax.device_get, map(jax.tree.leaves, (js.load(tmp_path / "again"), result)))
    )


@pytest.mark.parametrize("kind", [kind for kind in RESULTS if kind is not js.MethodResult])
def test_every_result_answers_to_the_same_names(kind):
    result = js.load(min(HERE.glob(f"v*/{kind.__name__}.npz")))
    assert np.asarray(result.converged).dtype == bool
    assert (result.classes is None) == (result.family != "binomial")
    assert result.feature_names is None or isinstance(result.feature_names, tuple)
    assert len(result.to_frame()) and result.summary() == repr(result)


def test_every_kind_of_result_has_a_file():
    exported = {getattr(js, name) for name in js.__all__ if hasattr(getattr(js, name), "to_frame")}
    assert exported == set(RESULTS)
    kinds = {path.stem.partition("-")[0] for path in HERE.glob(f"v{VERSION}/*.npz")}
    assert kinds == {kind.__name__ for kind in RESULTS}


@pytest.mark.parametrize(
    "labels", [(False, True), (b"a", b"b"), (2**40, 2**40 + 1), ("", "\ud800")]
)
def test_labels_survive(labels, tmp_path):
    fit = js.fit_rvm(X, np.array(labels)[y.astype(int)])
    js.save(fit, tmp_path / "m")
    chex.assert_trees_all_equal(js.load(tmp_path / "m").coef, fit.coef)
    assert js.load(tmp_path / "m").classes == labels


def test_float64_keeps_its_digits_where_it_is_not_turned_on(tmp_path):
    with jax.enable_x64(True):
        fit = js.fit_rvm(X, y)
        coef, expected = np.asarray(fit.coef), np.asarray(fit.predict(X))
    js.save(fit, tmp_path / "m")
    loaded = js.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.coef, coef)
    np.testing.assert_allclose(loaded.predict(X), expected, atol=1e-6)
    assert "Relevance vector machine" in repr(loaded)


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, place, flip):
    content = bytearray(MODEL.read_bytes())
    content[index := int(place * len(content))] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content if flip else content[:index])
    try:
        loaded = js.load(path)
    except ValueError as error:
        assert "is damaged" in str(error)
    else:
        np.testing.assert_equal(
            *(jax.device_get(jax.tree.leaves(r)) for r in (loaded, js.load(MODEL)))
        )


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr(
            "manifest.json", json.dumps({"format": "jaxsparse", "version": VERSION + 1})
        )
    with pytest.raises(ValueError, match=r"newer jaxsparse.*upgrade"):
        js.load(tmp_path / "m")


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        js.save(js.load(MODEL), tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    js.save(js.load(MODEL), "~/m")
    assert repr(js.load("~/m")) == repr(js.load(tmp_path / "m"))
