"""Reading ONNX files: tensors in every encoding, external data, and each way to be unreadable."""

import gzip
import io
import mmap
import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

from opgraph.errors import ModelFileError
from opgraph.importers.onnx.files import OnnxFile

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9000\n"
NUMERIC_TYPES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def make_model(*tensors, **fields):
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Neg", ["w"], ["y"])], "g", [], [output], tensors)
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def external(location="w.bin", dims=WEIGHT.shape, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(folder, *tensors):
    return write(folder / "model.onnx", make_model(*tensors).SerializeToString())


def read(source):
    file = OnnxFile(source)
    return [file.array(tensor) for tensor in file.proto.graph.initializer]


def assert_refused(path, cause):
    with pytest.raises(ModelFileError) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert cause in str(caught.value).removeprefix(str(path))  # the path holds the test's name


def owner(array):
    """The object whose memory this is, after a check that nothing on the way is writable."""
    while isinstance(array, np.ndarray):
        assert not array.flags.writeable
        array = array.base
    if isinstance(array, memoryview):
        assert array.readonly
        return array.obj
    return array


@pytest.mark.parametrize("name", ["model.onnx", "model", "model.json", "model.pt", "模型.txt"])
def test_content_decides_the_format(tmp_path, name):
    model = make_model(numpy_helper.from_array(WEIGHT, "w"))
    path = write(tmp_path / name, model.SerializeToString())
    for source in (path, str(path)):
        file = OnnxFile(source)
        assert (file.proto, file.label) == (model, str(path))


@pytest.mark.parametrize("producer", ["TFL3", "ORTM", "GGUF", "abcd{", "\n", ""])
def test_a_producer_name_is_not_taken_for_a_signature(tmp_path, producer):
    model = make_model(producer_name=producer)
    assert OnnxFile(write(tmp_path / "model.onnx", model.SerializeToString())).proto == model


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 3)])
@pytest.mark.parametrize("data_type", NUMERIC_TYPES, ids=TensorProto.DataType.Name)
def test_every_type_in_every_encoding(tmp_path, data_type, shape):
    dtype = helper.tensor_dtype_to_np_dtype(data_type)
    expected = np.random.default_rng(0).choice([1, 2, 4], shape).astype(dtype)
    raw = numpy_helper.from_array(expected, "raw")
    typed = helper.make_tensor("typed", data_type, shape, expected.reshape(-1))
    write(tmp_path / "w.bin", raw.raw_data)
    outside = external(dims=shape)
    outside.data_type = data_type
    for found in read(save(tmp_path, raw, typed, outside)):
        assert (found.dtype, found.shape, found.tobytes()) == (dtype, shape, expected.tobytes())
        owner(found)


def test_strings():
    (found,) = read(make_model(helper.make_tensor("w", TensorProto.STRING, [2], [b"a", b"bc"])))
    assert found.tolist() == ["a", "bc"]


def test_embedded_data_outlives_its_file(tmp_path):
    path = save(tmp_path, numpy_helper.from_array(WEIGHT, "w"))
    file = OnnxFile(path)
    path.write_bytes(bytes(path.stat().st_size))
    found = file.array(file.proto.graph.initializer[0])
    np.testing.assert_array_equal(found, WEIGHT)
    assert isinstance(owner(found), bytes)


def test_external_data_is_one_mapping_and_stays_out_of_the_proto(tmp_path, monkeypatch):
    arrays = [np.arange(3, dtype=np.int8), WEIGHT, WEIGHT.astype(np.float64)]  # so misaligned
    model = make_model(*(numpy_helper.from_array(a, f"w{i}") for i, a in enumerate(arrays)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    file = OnnxFile("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    found = [file.array(tensor) for tensor in file.proto.graph.initializer]
    assert not any(tensor.raw_data for tensor in file.proto.graph.initializer)
    del file
    np.testing.assert_equal(found, arrays)
    (mapping,) = {owner(array) for array in found}
    assert isinstance(mapping, mmap.mmap)


def test_offsets_and_lengths_past_four_gigabytes(tmp_path):
    offsets = [2**31 + 4, 2**32 + 4096]
    with (tmp_path / "w.bin").open("wb") as data:
        for offset in offsets:
            data.seek(offset)
            data.write((WEIGHT * offset).tobytes())
    length = offsets[-1] + WEIGHT.nbytes
    tensors = [external(offset=offset) for offset in offsets]
    *parts, whole = read(save(tmp_path, *tensors, external(dims=[length // 4], length=length)))
    np.testing.assert_equal(parts, [WEIGHT * offset for offset in offsets])
    np.testing.assert_equal(whole[-6:], parts[-1].ravel())
    assert isinstance(owner(whole), mmap.mmap)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    found = OnnxFile(make_model()).array(sparse([7, 8], indices, [2, 3]))
    assert (found.dtype, found.tolist()) == (np.float32, [[0, 7, 0], [0, 0, 8]])
    owner(found)


def test_a_sparse_tensor_with_no_values():
    assert OnnxFile(make_model()).array(sparse([], [], [2])).tolist() == [0, 0]


def sparse(values, indices, dims):
    values, indices = np.array(values, np.float32), np.array(indices, np.int64)
    return helper.make_sparse_tensor(
        numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices), dims
    )


@pytest.mark.parametrize(
    ("indices", "dims", "cause"),
    [
        ([1, 6], [2, 3], "outside its dims"),
        ([-1, 5], [2, 3], "outside its dims"),
        ([[0, 3], [1, 0]], [2, 3], "outside its dims"),
        ([1], [2, 3], "integer indices"),
        ([[0], [1]], [2, 3], "integer indices"),
        ([1, 5], [2, -3], "negative"),
        ([1, 5], [2**40, 2**40], "too large"),
        ([1, 5], [2**30, 2**30], "allocate"),
    ],
)
def test_bad_sparse_tensors(indices, dims, cause):
    with pytest.raises(ModelFileError, match=f"in-memory model: sparse tensor 'w': .*{cause}"):
        OnnxFile(make_model()).array(sparse([7, 8], indices, dims))


def test_paths_that_hold_no_model(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(2**32)
    assert_refused(tmp_path / "missing.onnx", "No such file")
    assert_refused(tmp_path, "a folder")
    assert_refused(tmp_path / "pipe", "a special file")
    assert_refused(tmp_path / "huge", "2 GB")
    assert_refused(tmp_path / "a\0b", "null")
    assert_refused(link(tmp_path / "loop", tmp_path / "loop"), "symbolic links")
    assert_refused(write(tmp_path / "model.onnx", b""), "empty")


@pytest.mark.parametrize("source", [None, 0, b"\x08\x0a", io.BytesIO(), onnx.GraphProto()])
def test_sources_of_the_wrong_type(source):
    with pytest.raises(ModelFileError, match=f"expected a path .* found {type(source).__name__}"):
        OnnxFile(source)


def test_bad_models_in_memory():
    with pytest.raises(ModelFileError, match="in-memory model: it has no graph"):
        OnnxFile(onnx.ModelProto())
    with pytest.raises(ModelFileError, match=r"in-memory model: tensor 'w': .* by its path"):
        read(make_model(external()))


def test_a_cut_at_any_byte(tmp_path):
    model = make_model(numpy_helper.from_array(WEIGHT, "w"), producer_name="pytorch")
    content = model.SerializeToString()
    for length in range(1, len(content)):
        assert_refused(write(tmp_path / "model.onnx", content[:length]), "truncated")


def test_corruption_raises_nothing_else(tmp_path):
    write(tmp_path / "w.bin", WEIGHT.tobytes())
    typed = helper.make_tensor("t", TensorProto.INT64, [2], [1, 2])
    tensors = [typed, numpy_helper.from_array(WEIGHT, "r"), external(offset=0, length=24)]
    content, generator = make_model(*tensors).SerializeToString(), random.Random(0)
    for _ in range(2000):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] = generator.randrange(256)
        path = write(tmp_path / "model.onnx", damaged)
        try:
            read(path)
        except ModelFileError as error:
            assert str(error).startswith(str(path))


def zip_archive():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (POINTER, "Git LFS pointer"),
        (zip_archive(), "PyTorch"),
        (pickle.dumps(WEIGHT, 2), "pickle"),
        (pickle.dumps(WEIGHT, 5), "pickle"),
        (safetensors.numpy.save({"w": WEIGHT}), "safetensors"),
        (b"\x08\x01\0\0\0\0\0\0{" + b" " * 262 + b"}", "safetensors"),  # starts as ONNX does
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        (b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "TensorFlow GraphDef"),
        (b"\n\x90\x01\n\x01x\x12\x05Const", "TensorFlow GraphDef"),
        (b"\x08\x01\x12\x09\n\x07\x22\x05serve", "TensorFlow SavedModel"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML"),
        (gzip.compress(make_model().SerializeToString()), "gzip"),
        (str(make_model()).encode(), "found text"),
        ('{"error": "未找到"}'.encode() * 100, "found text"),
        (bytes(1000), "not an ONNX model"),
        (numpy_helper.from_array(WEIGHT).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, content, cause):
    assert_refused(write(tmp_path / "model.onnx", content), cause)


def test_ort_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(save(tmp_path, numpy_helper.from_array(WEIGHT, "w")), options)
    assert_refused(tmp_path / "model.ort", "ORT format")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2], "raw_data": bytes(7)}, "expected 8 bytes, found 7"),
        ({"dims": [2], "raw_data": bytes(12)}, "expected 8 bytes, found 12"),
        ({"dims": [2], "float_data": [1]}, "expected 2 entries in float_data, found 1"),
        ({"dims": [2], "int64_data": [1, 2]}, "expected 2 entries in float_data, found 0"),
        ({"dims": [2**40]}, "does not match its dims"),
        ({"dims": [-1], "raw_data": bytes(8)}, "negative"),
        ({"dims": [-1, -2], "raw_data": bytes(8)}, "negative"),
        ({"dims": [2**32, 2**32], "raw_data": b""}, "too large"),
        ({"dims": [0, 2**62, 2**62], "raw_data": b""}, "too large"),
        ({"dims": [1] * 100, "raw_data": bytes(4)}, "dimension"),
        ({"data_type": 0}, "data type 0"),
        ({"data_type": 999}, "data type 999"),
    ],
)
def test_bad_tensors(tmp_path, fields, cause):
    path = save(tmp_path, TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields}))
    assert_refused(path, cause)
    assert_refused(path, "tensor 'w'")


@pytest.mark.parametrize(
    ("content", "entries", "cause"),
    [
        (bytes(24), {"location": "other.bin"}, "external data 'other.bin': No such file"),
        (bytes(24), {"location": ""}, "no location"),
        (bytes(24), {"location": "."}, "a folder"),
        (POINTER, {}, "external data 'w.bin': it is a Git LFS pointer"),
        (b"", {}, "too short"),
        (bytes(23), {}, "too short"),
        (bytes(24), {"offset": 1}, "too short"),
        (bytes(24), {"offset": 2**70}, "too short"),
        (bytes(48), {"offset": -24}, "offset, found '-24'"),
        (bytes(48), {"offset": "four"}, "offset, found 'four'"),
        (bytes(48), {"length": -1}, "length, found '-1'"),
        (bytes(48), {"length": 48}, "does not match its dims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_external_data(tmp_path, content, entries, cause):
    write(tmp_path / "w.bin", content)
    assert_refused(save(tmp_path, external(**entries)), cause)


def test_external_data_stays_inside_the_folder(tmp_path):
    folder, secret = tmp_path / "model", write(tmp_path / "model-2/w.bin", WEIGHT.tobytes())
    link(folder / "file", secret)
    link(folder / "folder", secret.parent)
    for location in (secret, "../model-2/w.bin", "a/../../model-2/w.bin", "file", "folder/w.bin"):
        assert_refused(save(folder, external(location)), "outside the model's folder")


def test_subfolders_and_links_that_stay_inside(tmp_path):
    folder = tmp_path / "model"
    link(folder / "alias", write(folder / "data/w.bin", WEIGHT.tobytes()))
    save(folder, external("./data/w.bin"), external("alias"))
    first, second = read(link(tmp_path / "shortcut", folder) / "model.onnx")
    np.testing.assert_equal([first, second], [WEIGHT, WEIGHT])
    assert owner(first) is owner(second)


def test_a_model_and_its_data_linked_into_one_folder(tmp_path):
    link(tmp_path / "view/w.bin", write(tmp_path / "store/data", WEIGHT.tobytes()))
    path = link(tmp_path / "view/model.onnx", save(tmp_path / "store", external()))
    np.testing.assert_equal(read(path), [WEIGHT])


def add_to_cache(cache, name, content, shared):
    """The Hugging Face cache's layout. It keeps some blobs in a store for all repositories."""
    blob = cache / "models--owner--name/blobs" / name.encode().hex()
    if shared:
        link(blob, write(cache / "blobs" / blob.name[:2] / blob.name, content))
    else:
        write(blob, content)
    return link(cache / "models--owner--name/snapshots/0123/onnx" / name, blob)


@pytest.mark.parametrize("shared_model", [False, True])
@pytest.mark.parametrize("shared_data", [False, True])
def test_hugging_face_snapshots(tmp_path, shared_model, shared_data):
    content = make_model(external()).SerializeToString()
    path = add_to_cache(tmp_path, "model.onnx", content, shared_model)
    blob = add_to_cache(tmp_path, "w.bin", WEIGHT.tobytes(), shared_data).resolve()
    np.testing.assert_equal(read(path), [WEIGHT])
    blob.unlink()
    link(blob, write(tmp_path / "token", WEIGHT.tobytes()))
    assert_refused(path, "outside the model's folder")
