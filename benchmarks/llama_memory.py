"""The Llama example's resident memory while it decodes, tokenizer and all. Prints a table row."""

import re
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import llama_chat
from llama_checkpoint import Checkpoint
from llama_options import model_parser
from opgraph.runtime.host_memory import host_use


def main() -> None:
    options = model_parser(__doc__).parse_args()
    checkpoint = Checkpoint(options.model)
    (prompt,), decoder = checkpoint.encode_chats(
        ["Tell me a long story. " * 16], options.max_tokens
    )
    program, resident = llama_chat.build_model(checkpoint).compile(precision=options.precision), 0
    for _ in decoder.stream(prompt, llama_chat.generate(program, prompt, options.max_tokens)):
        resident = max(resident, host_use()["host_bytes"])
    peak = host_use()["peak_host_bytes"]
    state = program.new_state(capacity=len(prompt) + options.max_tokens)
    cache = sum(tensor.desc.nbytes for tensor in state.values())
    status = subprocess.check_output([sys.executable, "-c", "print(*open('/proc/self/status'))"])
    bare = int(re.findall(rb"VmRSS:\s*(\d+)", status)[0]) << 10
    sizes = (program.weight_bytes, cache, bare, resident, peak)
    print("| Precision | Weights, MB | Cache | Interpreter | Resident | Peak | Rest / weights |")
    print("|---" * 7 + "|")
    cells = " | ".join(f"{size / 1e6:.0f}" for size in sizes)
    print(f"| {program.precision} | {cells} | {(resident - cache - bare) / sizes[0]:.2f} |")


if __name__ == "__main__":
    main()
