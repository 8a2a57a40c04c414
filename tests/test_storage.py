import errno
import os
import resource

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import clusternet_ray as cn
from clusternet_ray.errors import NO_ROOM, Damaged
from clusternet_ray.storage import is_whole, local_path, read_stored, safe_file_name, write_arrays
from clusternet_ray.study.folder import Study
from clusternet_ray.study.spaces import load_space

ARRAYS = {"a": np.arange(40.0).reshape(8, 5), "b": np.arange(9, dtype=np.int16), "one": np.ones(()), "none": np.ones(0)}
NOTES = {"views": 16, "classes": ["a", "b"]}


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_no_changed_bit_gives_other_numbers_or_notes(tmp_path_factory, place, bit):
    path = tmp_path_factory.mktemp("stored") / "file.safetensors"
    write_arrays(path, ARRAYS, NOTES)
    np.testing.assert_equal(read_stored(path), (ARRAYS, NOTES))
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    assert not is_whole(path)
    with pytest.raises(Damaged):
        read_stored(path)


def test_a_disk_without_room_is_named_as_such_and_keeps_the_old_file(tmp_path):
    path, limits = tmp_path / "file.safetensors", resource.getrlimit(resource.RLIMIT_FSIZE)
    write_arrays(path, ARRAYS, NOTES)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"file\.safetensors") as raised:
            write_arrays(path, {"large": np.ones(10_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno in NO_ROOM
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_equal(read_stored(path), (ARRAYS, NOTES))


def test_a_model_with_zeroed_weights_is_refused(tmp_path):
    samples = list(cn.simulate_origami(21))
    fitted = cn.ClusterNetClassifier({"epochs": 1, "views": 1}, networks=1).fit(samples, [s.label for s in samples])
    fitted.classifier_.save(tmp_path)
    with (tmp_path / "weights.safetensors").open("r+b") as file:
        file.seek(file.seek(0, 2) // 2)
        file.write(bytes(4096))
    with pytest.raises(cn.InputError, match=r"weights.safetensors is damaged.*export the model again"):
        cn.predict(tmp_path, samples)


@pytest.mark.parametrize("path", ["C:/data", r"C:\data", "run 12:30/a", "./s3://a", "a:b"])
def test_paths_with_colons_are_no_urls(path):
    assert local_path(path, "--out").name


@given(st.lists(st.text(), max_size=5))
@example(["../x", "..", "", "NUL.txt", "a", "A", "a~2", "細" * 300, "\udcff", "-rf", "C:\\x"])
def test_file_names_are_harmless_and_distinct(names):
    taken = set()
    safe = [safe_file_name(name, taken) for name in names * 2]
    assert len({name.casefold() for name in safe}) == len(safe)
    for name in safe:
        assert 0 < len(name.encode()) < 120 and name[0] not in ".-" and not set(name) & set('/\\:*?"<>|\0\n')
        assert name.split(".")[0].upper() != "NUL"


def test_a_folder_that_is_closed_to_this_user_is_not_called_missing(tmp_path, monkeypatch):
    def stat(path, real=os.stat, **options):  # no permissions would stop root, who may be running the tests
        if str(path).startswith(f"{tmp_path}/"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)
    for opening in (Study.open, cn.Classifier.load, load_space):
        with pytest.raises(PermissionError):
            opening(tmp_path / "theirs")
    assert "Permission denied" in cn.read_dataset(tmp_path / "theirs").problems[0]
