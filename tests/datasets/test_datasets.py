"""`load_dataset`, against a server on loopback whose archives have the real ones' layout."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._datasets import public as named


def archive(name, X, labels, leave_out=""):
    """The NIPS 2003 layout: a space ends each row, and the validation labels are at the top."""
    inner, cut, content = f"{name.upper()}/{name}", len(X) // 2, io.BytesIO()
    members = {
        f"{inner}_train.data": X[:cut],
        f"{inner}_valid.data": X[cut:],
        f"{inner}_test.data": X[:3],
        f"{inner}_train.labels": labels[:cut],
        f"{name}_valid.labels": labels[cut:],
    }
    with zipfile.ZipFile(content, "w") as file:
        for member, values in members.items():
            if member != leave_out:
                with file.open(member, "w") as text:
                    np.savetxt(text, values, "%d", newline=" \n" if values.ndim == 2 else "\n")
    return content.getvalue()


def rows(shape):
    rng = np.random.default_rng(0)
    return rng.integers(0, 1000, shape), rng.choice([-1, 1], shape[0])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, length, body = self.server.reply
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        for name, source in named.SOURCES.items():
            url = f"http://127.0.0.1:{server.server_port}{urlsplit(source.url).path}"
            monkeypatch.setitem(named.SOURCES, name, source._replace(url=url))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXSPARSE_DATA", raising=False)
    monkeypatch.setattr(named.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache" / "data"


@pytest.mark.parametrize(("name", "number"), [("arcene", 167), ("madelon", 171)])
def test_a_set_is_downloaded_once(server, cache, name, number):
    source = named.SOURCES[name]
    X = np.full(source.shape, source.total // np.prod(source.shape))
    X.ravel()[: source.total - X.sum()] += 1
    labels = np.where(np.arange(len(X)) < source.n_positive, 1, -1)
    body = archive(name, X, labels)
    server.reply = 200, len(body), body
    for download in (True, True, False):
        data = js.load_dataset(name, download=download)
        np.testing.assert_array_equal(data.X, X)
        np.testing.assert_array_equal(data.y, labels == 1)
    assert server.asked == [f"/static/public/{number}/{name}.zip"]
    assert [path.name for path in cache.iterdir()] == [f"{name}.npz"]


X, LABELS = rows((6, 4))
GOOD = archive("gisette", X, LABELS)
BROKEN = {
    "cut short": (200, len(GOOD), GOOD[:-99]),
    "cut short, of unstated length": (200, None, GOOD[:-99]),
    "empty": (200, 0, b""),
    "not found": (404, 0, b""),
    "a login page": (200, None, b"<html>Sign in</html>"),
    "a changed digit": (200, None, GOOD.replace(b"%d " % X[0, 1], b"%d " % (X[0, 1] + 1), 1)),
    "a missing member": (200, None, archive("gisette", X, LABELS, "gisette_valid.labels")),
    "another shape": (200, None, archive("gisette", X[:, :3], LABELS)),
    "other values": (200, None, archive("gisette", X + np.eye(6, 4, 3), LABELS)),
    "a flipped label": (200, None, archive("gisette", X, LABELS * [-1, 1, 1, 1, 1, 1])),
    "other labels": (200, None, archive("gisette", X, LABELS + 2)),
}


@pytest.mark.parametrize("reply", BROKEN.values(), ids=BROKEN)
def test_a_broken_transfer_leaves_nothing_behind(server, cache, monkeypatch, reply):
    small = {"shape": X.shape, "total": X.sum(), "n_positive": np.sum(LABELS == 1)}
    monkeypatch.setitem(named.SOURCES, "gisette", named.SOURCES["gisette"]._replace(**small))
    server.reply = reply
    with pytest.raises(OSError, match=r"cannot get gisette from .*/170/gisette.zip.* try again"):
        js.load_dataset("gisette")
    assert not list(cache.iterdir())
    server.reply = 200, len(GOOD), GOOD
    np.testing.assert_array_equal(js.load_dataset("gisette").X, X)


@pytest.mark.parametrize("name", ["arcene", "mine"])
def test_the_users_folder_comes_first(server, cache, tmp_path, monkeypatch, name):
    monkeypatch.setitem(named.SOURCES, "arcene", named.SOURCES["arcene"]._replace(shape=X.shape))
    cache.mkdir(parents=True)
    np.savez(cache / f"{name}.npz", X=-X, y=LABELS)
    np.savez(tmp_path / f"{name}.npz", X=X, y=LABELS, feature_names=list("abcd"))
    monkeypatch.setenv("JAXSPARSE_DATA", str(tmp_path))
    features, outcome = data = js.load_dataset(name)
    np.testing.assert_array_equal(features, X)
    np.testing.assert_array_equal(outcome, LABELS)
    assert list(data.feature_names) == list("abcd")
    assert not server.asked


@pytest.mark.parametrize("name", named.SOURCES)
def test_a_missing_set_says_which_file_to_put_where(server, cache, name):
    with pytest.raises(FileNotFoundError, match="JAXSPARSE_DATA") as error:
        js.load_dataset(name, download=False)
    assert str(cache / f"{name}.npz") in str(error.value)
    assert not server.asked


def test_other_data_does_not_pass_for_a_named_set(cache):
    cache.mkdir(parents=True)
    np.savez(cache / "gisette.npz", X=X, y=LABELS)
    with pytest.raises(ValueError, match=r"shape \(6, 4\), but gisette has \(7000, 5000\)"):
        js.load_dataset("gisette")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="unknown data set 'arcane'; the named ones are arcene"):
        js.load_dataset("arcane")


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for member, lines in members.items():
            file.writestr(member, "\r\n".join(lines) + "\r\n")
    return content.getvalue()


def as_published(name, X, y):
    rows = [[*map(repr, row)] for row in X.tolist()]
    if name == "secom":
        labels = [f'{2 * label - 1} "19/07/2008 11:55:00"' for label in y]
        lines = [" ".join(row).replace("nan", "NaN") for row in rows]
        return zipped({"secom.data": lines, "secom_labels.data": labels})
    if name == "saheart":
        lines = ["row.names,sbp,tobacco,ldl,adiposity,famhist,typea,obesity,alcohol,age,chd"]
        for i, row in enumerate(rows):
            row[4] = "Present" if X[i, 4] else "Absent"
            lines.append(",".join([str(i + 1), *row, str(y[i])]))
        return "\n".join(lines).encode()
    lines = [
        "@relation abalone19",
        *(f"@attribute {letter} real" for letter in "abcdefghy"),
        "@data",
    ]
    for i, row in enumerate(rows):
        lines.append(
            ", ".join([" MFI"[int(X[i, 0])], *row[1:], "positive" if y[i] else "negative"])
        )
    return zipped({"abalone19.dat": lines})


@pytest.mark.parametrize(
    ("name", "first"), [("saheart", "sbp"), ("abalone19", "a"), ("secom", None)]
)
def test_the_other_sets_are_converted_and_verified(server, name, first):
    source = named.SOURCES[name]
    X, y = np.ones(source.shape), (np.arange(source.shape[0]) < source.n_positive).astype(int)
    X[1, 0], X[1, 2], X[2, 4] = 3, np.nan if name == "secom" else 2, 0
    X[0, 1] += source.total - np.nansum(X)
    server.reply = 200, None, as_published(name, X + 0.001 * np.eye(*X.shape, X.shape[1] - 1), y)
    with pytest.raises(OSError, match="its values should sum to"):
        js.load_dataset(name)
    server.reply = 200, None, as_published(name, X, y)
    data = js.load_dataset(name)
    np.testing.assert_array_equal(data.X, X)
    np.testing.assert_array_equal(data.y, y)
    assert data.feature_names is first or data.feature_names[0] == first
