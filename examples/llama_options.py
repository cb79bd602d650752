"""The command lines of the two Llama examples."""

import argparse
import os
import random
import signal
import sys
from collections.abc import Callable

import numpy as np

import opgraph as og
from llama_checkpoint import DEFAULT_MODEL
from opgraph_cpu.cores import usable_cores


def run_command(main: Callable[[], None]) -> None:
    """With no traceback for bad input, Ctrl-C or a reader that has seen enough."""
    try:
        main()
    except og.OpGraphError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(128 + signal.SIGPIPE)


def model_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--max-tokens", type=int, default=256, help="the most in a reply")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--precision", choices=og.PRECISIONS)
    return parser


def chat_options(description: str, group: og.Group | None) -> argparse.Namespace:
    """Those given, with `sampling` for `ops.sample` and `compiling` for `compile`."""
    parser = model_parser(description)
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--temperature", type=float, default=0.0, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=0, help="with a temperature; 0 keeps all")
    parser.add_argument("--top-p", type=float, default=1.0, help="with a temperature")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    options = parser.parse_args()
    if options.seed < 0:
        parser.error(f"expected a seed of 0 or more, found {options.seed}")
    options.sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
    options.compiling = {"precision": options.precision}
    if group:
        _join(group, options)
    return options


def _join(group: og.Group, options: argparse.Namespace) -> None:
    """Each rank takes a card or a share of the cores. All draw alike, so only the first prints."""
    options.seed = int(group.broadcast("the seed", np.array(options.seed), 0))
    options.backend = options.backend.replace("{rank}", str(group.local_rank))
    if options.backend == "cpu":
        options.compiling["threads"] = max(1, usable_cores() // group.local_size)
    if group.rank:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
