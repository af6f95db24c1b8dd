"""The lock, the checksums and the format versions of a file of predictions."""

from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import create_random_model

import jettok
from jettok.inference.files import predict_files
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.readers.base import ReadOptions
from jettok.storage.predictions import read_predictions

STORED = Path(__file__).parents[1] / "stored/0.1.0"


@pytest.fixture(scope="module")
def predict(compact):
    predictor = Predictor(create_random_model(compact), Decoding(tags_only=True))
    return lambda path, **keywords: predict_files(STORED / "jets.parquet", path, predictor, ReadOptions(), **keywords)


def test_a_second_command_with_the_same_output_is_refused(predict, tmp_path):
    output_file = tmp_path / "new/p.parquet"
    refusals = []

    def start_second_command(finished_count, total_count):
        with pytest.raises(jettok.JettokError, match=r"p\.parquet: another jettok") as refusal:
            predict(output_file)
        refusals.append(refusal)

    predict(output_file, progress=start_second_command)
    assert refusals
    assert list(output_file.parent.iterdir()) == [output_file]


def test_damaged_predictions_are_refused_and_then_remade(predict, tmp_path):
    output_file = tmp_path / "p.parquet"
    predict(output_file)
    content = output_file.read_bytes()
    row_group = pq.read_metadata(output_file).row_group(0)
    columns = (row_group.column(index) for index in range(row_group.num_columns))
    column = next(column for column in columns if column.path_in_schema == "p_b")
    damaged = bytearray(content)
    damaged[column.data_page_offset + column.total_compressed_size - 2] ^= 1
    output_file.write_bytes(damaged)
    with pytest.raises(jettok.JettokError, match=r"p\.parquet: damaged .*checksum"):
        list(read_predictions(output_file))
    predict(output_file)
    assert output_file.read_bytes() == content


def test_a_refusal_after_reading_leaves_nothing(predict, tmp_path):
    def refuse(cut_flow):
        raise jettok.JettokError(f"{cut_flow.get_kept_count('jets')} jets")

    with pytest.raises(jettok.JettokError, match="4 jets"):
        predict(tmp_path / "new/p.parquet", validate=refuse)
    assert not list(tmp_path.iterdir())


def test_format_1_probabilities_are_migrated_to_a_sum_of_1():
    (rows,) = read_predictions(STORED / "predictions.parquet")
    stored = ak.from_parquet(STORED / "predictions.parquet")
    np.testing.assert_allclose(sum(rows[name] for name in rows.fields if name.startswith("p_")).tolist(), 1, atol=1e-6)
    np.testing.assert_allclose((rows.p_b / rows.p_g).tolist(), (stored.p_b / stored.p_g).tolist(), rtol=1e-5)
    assert rows.p_b.tolist() != stored.p_b.tolist()


def test_a_newer_format_is_refused(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("jettok.inference.files.PREDICTIONS_FORMAT", 99)
    predict(tmp_path / "p.parquet")
    with pytest.raises(jettok.JettokError, match="format 99 is newer"):
        list(read_predictions(tmp_path / "p.parquet"))
