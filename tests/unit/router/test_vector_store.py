import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest

from router_svc.embedding import VectorStore


class Recorder:
    """Gives each text a vector of its own, and notes what it was asked."""

    def __init__(self, name="model"):
        self.name = name
        self.asked = []

    def encode(self, texts):
        self.asked += texts
        seeds = [zlib.crc32((self.name + text).encode()) for text in texts]
        return np.array([np.random.default_rng(seed).random(8) for seed in seeds], np.float32)


def run_sql(folder, statement):
    with closing(sqlite3.connect(folder / "vectors.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def test_a_restart_embeds_only_what_is_new(tmp_path):
    before, after = Recorder(), Recorder()
    first = VectorStore(tmp_path).vectors(before, ["a", "b", "a"])
    second = VectorStore(tmp_path).vectors(after, ["a", "b", "a", "c"])
    assert (before.asked, after.asked) == (["a", "b"], ["c"])
    assert np.array_equal(first, second[:3])


def test_models_do_not_share_vectors(tmp_path):
    store = VectorStore(tmp_path)
    one = store.vectors(Recorder("one"), ["a"])
    assert not np.array_equal(one, store.vectors(Recorder("two"), ["a"]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "vectors.sqlite").write_bytes(b"not a database" * 100),
        lambda folder: (file := folder / "vectors.sqlite").write_bytes(file.read_bytes()[:5000]),
        lambda folder: run_sql(folder, "UPDATE vectors SET vector = zeroblob(16)"),
        lambda folder: run_sql(folder, "PRAGMA user_version = 99"),
        lambda folder: run_sql(folder, "ALTER TABLE vectors RENAME TO other"),
    ],
    ids=["garbage", "truncated", "wrong bytes", "another version", "foreign"],
)
def test_a_damaged_file_is_computed_again_and_mended(tmp_path, damage):
    good = VectorStore(tmp_path).vectors(Recorder(), ["a"])
    damage(tmp_path)
    model = Recorder()
    for _ in range(2):
        assert np.array_equal(VectorStore(tmp_path).vectors(model, ["a"]), good)
    assert model.asked == ["a"]


def test_a_folder_that_cannot_be_written_costs_no_answer(tmp_path):
    (tmp_path / "file").touch()
    vectors = VectorStore(tmp_path / "file" / "below").vectors(Recorder(), ["a"])
    assert np.array_equal(vectors, VectorStore(None).vectors(Recorder(), ["a"]))


def test_churn_neither_grows_the_file_nor_evicts_what_is_in_use(tmp_path):
    store = VectorStore(tmp_path, spare=20)
    texts = [f"lasting {n}" for n in range(50)]
    held = store.vectors(Recorder(), texts)
    for n in range(200):
        store.vectors(Recorder(), [f"passing {n}"])
    assert run_sql(tmp_path, "SELECT count(*) FROM vectors")[0][0] <= len(held) + 21
    restarted = Recorder()
    VectorStore(tmp_path).vectors(restarted, texts)
    assert restarted.asked == []
