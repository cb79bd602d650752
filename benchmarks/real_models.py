"""Check published models against ONNX Runtime, at three input shapes from one compiled program.

The folder holds the files that export_models.py wrote.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from engines import load_onnxruntime, load_opgraph

Feeds = dict[str, np.ndarray]
TOLERANCE = 1e-4


def noise(name: str, *shape: int) -> Feeds:
    return {name: np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)}


def tokens(*lengths: int) -> Feeds:
    """A row for each length, padded on the right."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(lengths).integers(1000, 20000, mask.shape)
    return {"input_ids": ids * mask, "attention_mask": mask}


def sentence_pairs(*lengths: int) -> Feeds:
    feeds = tokens(*lengths)
    is_second = np.arange(max(lengths)) >= np.array(lengths)[:, None] // 2
    return {**feeds, "token_type_ids": is_second * feeds["attention_mask"]}


def images(batch: int, height: int = 224, width: int = 224) -> Feeds:
    return noise("pixel_values", batch, 3, height, width)


def spectrograms(batch: int) -> Feeds:
    return noise("input_features", batch, 80, 3000)


# The first of each has a batch of 1, and is the one that compare.py times for an exported model.
FEEDS: dict[str, Callable[[], list[Feeds]]] = {
    "minilm": lambda: [sentence_pairs(16), sentence_pairs(37, 9, 22), sentence_pairs(75, 128)],
    "resnet-50": lambda: [images(1), images(2, 160, 192), images(3, 97, 131)],
    "vit": lambda: [images(1), images(2), images(3)],
    "distilgpt2": lambda: [tokens(128), tokens(37, 9, 22), tokens(1, 5)],
    "whisper-encoder": lambda: [spectrograms(1), spectrograms(2), spectrograms(3)],
}
EXPORTED = [name for name in FEEDS if name != "minilm"]
download_minilm = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def relative_error(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = list(zip(found, expected, strict=True))
    if any(a.shape != b.shape for a, b in pairs):  # they might broadcast
        return np.inf
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def files(name: str, folder: Path) -> list[Path]:
    if name not in EXPORTED:
        return [Path(download_minilm())]
    # Only the default exporter must have succeeded.
    return [folder / f"{name}.onnx", *folder.glob(f"{name}-torchscript.onnx")]


def check(path: Path, label: str, all_feeds: list[Feeds]) -> bool:
    threads = len(os.sched_getaffinity(0))
    run, outputs = load_opgraph(str(path), threads)
    run_peer, peer_outputs = load_onnxruntime(str(path), threads)
    errors = []
    for feeds in all_feeds:
        errors.append(relative_error(outputs(run(feeds)), peer_outputs(run_peer(feeds))))
        shape = "x".join(map(str, next(iter(feeds.values())).shape))
        print(f"| {label} | {shape} | {errors[-1]:.1e} |", flush=True)
    return all(error <= TOLERANCE for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(FEEDS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - FEEDS.keys():
        parser.error(f"no such model: {', '.join(unknown)}")
    print("| Model | Input | Error |\n|---|---|---|")
    failed = []
    for name in options.names or FEEDS:
        for path in files(name, options.folder):
            label = path.stem if name in EXPORTED else name
            try:
                if not check(path, label, FEEDS[name]()):
                    failed.append(label)
            except Exception:
                traceback.print_exc()
                failed.append(label)
    if failed:
        sys.exit(f"Failed or over {TOLERANCE:.0e}: {', '.join(failed)}")


if __name__ == "__main__":
    main()
