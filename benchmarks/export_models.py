"""Export public models to ONNX as their users would, for real_models.py and compare.py.

Needs torch, transformers and onnxscript. Writes NAME.onnx with torch's default exporter and
NAME-torchscript.onnx with the TorchScript one.
"""

import argparse
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

BATCH = {0: "batch"}


class Subject(NamedTuple):
    model: torch.nn.Module
    examples: dict[str, torch.Tensor]  # a batch of 2, as torch.export fixes a size of 1
    axes: dict[int, str]  # dynamic in every input
    output: str


class OneOutput(torch.nn.Module):
    """Takes tensors by position and returns one, which the TorchScript exporter needs."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model, self.names, self.output = subject.model, list(subject.examples), subject.output

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[self.output]


def classifier(repository: str, axes: dict[int, str]) -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    return Subject(model, {"pixel_values": torch.randn(2, 3, 224, 224)}, axes, "logits")


def distilgpt2() -> Subject:
    repository = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, use_cache=False)
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 12:] = 0  # a trace would drop a mask that hides nothing
    examples = {"input_ids": torch.randint(1000, 20000, (2, 16)), "attention_mask": mask}
    return Subject(model, examples, {**BATCH, 1: "sequence"}, "logits")


def whisper_encoder() -> Subject:
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").get_encoder()
    return Subject(model, {"input_features": torch.randn(2, 80, 3000)}, BATCH, "last_hidden_state")


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "resnet-50": lambda: classifier("microsoft/resnet-50", {**BATCH, 2: "height", 3: "width"}),
    "vit": lambda: classifier("google/vit-base-patch16-224", BATCH),
    "distilgpt2": distilgpt2,
    "whisper-encoder": whisper_encoder,
}


def export(subject: Subject, path: Path, dynamo: bool) -> None:
    names = list(subject.examples)
    if dynamo:
        dynamic = {"dynamic_shapes": {"inputs": (subject.axes,) * len(names)}}
    else:
        dynamic = {"dynamic_axes": dict.fromkeys(names, subject.axes)}
    torch.onnx.export(
        OneOutput(subject).eval(),
        tuple(subject.examples.values()),
        path,
        input_names=names,
        output_names=[subject.output],
        dynamo=dynamo,
        **dynamic,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(SUBJECTS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - SUBJECTS.keys():
        parser.error(f"no such model: {', '.join(unknown)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    failed = []
    for name in options.names or SUBJECTS:
        subject = SUBJECTS[name]()
        for file, dynamo in [(f"{name}.onnx", True), (f"{name}-torchscript.onnx", False)]:
            try:
                export(subject, options.folder / file, dynamo)
            except Exception:
                traceback.print_exc()
                failed.append(file)
            else:
                print(f"Wrote {options.folder / file}", flush=True)
    if failed:
        sys.exit(f"Could not export: {', '.join(failed)}")


if __name__ == "__main__":
    main()
