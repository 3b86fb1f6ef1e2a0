"""Records on disk."""

import numpy as np
import pytest

from openmm_bridge import FolderStore, InputError
from openmm_bridge.store import FORMAT_VERSION

RECORD = {"x": np.arange(600.0), "name": np.array("text")}


def test_a_record_that_is_damaged_anywhere_is_missing_or_still_right(tmp_path):
    store, path = FolderStore(tmp_path), tmp_path / "batch.npz"
    store["batch"] = RECORD
    whole = path.read_bytes()
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at])
        assert "batch" not in store
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        if "batch" in store:
            np.testing.assert_equal(store["batch"], RECORD)


def test_a_record_from_a_later_release_is_not_taken_for_damage(tmp_path):
    np.savez(tmp_path / "batch.npz", format_version=FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="upgrade"):
        "batch" in FolderStore(tmp_path)  # noqa: B015


def test_a_record_is_an_ordinary_npz_of_just_its_arrays_and_never_a_pickle(tmp_path):
    store = FolderStore(tmp_path)
    store["batch"] = RECORD
    with np.load(tmp_path / "batch.npz") as file:
        np.testing.assert_equal(dict(file), RECORD | {"format_version": FORMAT_VERSION})
    with pytest.raises(ValueError, match="pickle"):
        store["code"] = {"x": np.array([print], object)}
