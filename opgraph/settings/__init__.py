"""Every setting of the core. A backend declares its own in `Backend.settings`.

docs/settings.md is written from these declarations.
"""

from __future__ import annotations

from opgraph.settings.kinds import LEVELS, PATH, SWITCH, Kind, choice, whole_number
from opgraph.settings.setting import Setting

__all__ = ["ENABLE_TF32", "GROUPS", "PATH", "SWITCH", "Kind", "Setting", "choice", "whole_number"]

AUTO_MIXED_PRECISION = Setting(
    "auto_mixed_precision",
    SWITCH,
    False,
    "Narrow matrix products to the next setting's dtype where no `precision` is given",
    is_option=False,
)
AMP_MODE = Setting(
    "amp_mode",
    choice({"FP16": "float16", "BF16": "bfloat16"}),
    "float16",
    "The dtype of automatic mixed precision",
    is_option=False,
    shown_default="FP16",
)
ENABLE_TF32 = Setting(
    "enable_tf32",
    SWITCH,
    False,
    "Let float32 products round their operands to TF32. About three digits are left",
)
"""For the backends that have such a mode to list among their own."""

LIBRARY: Setting[str | None] = Setting(
    "library",
    PATH,
    None,
    "Another build of the C half of the backend NAME",
    is_option=False,
    stem="<NAME>_LIBRARY",
    shown_default="the installed one",
)
CAPTURE = Setting(
    "capture",
    SWITCH,
    True,
    "Capture a steady plan as one graph and replay it, where the backend can",
)
PINNED_FEED = Setting(
    "pinned_feed",
    SWITCH,
    True,
    "Stage in pinned memory, where the backend has it, and not in pageable memory",
)
COPY_STREAM: Setting[bool | None] = Setting(
    "copy_stream",
    SWITCH,
    None,
    "Copy feeds and outputs on a second stream, ordered with the first by events",
    shown_default="by the next two",
)
PINNED_H2D_ON_COMPUTE_STREAM = Setting(
    "pinned_h2d_on_compute_stream",
    SWITCH,
    True,
    "Copy pinned memory on the compute stream, and not on the second",
)
PAGEABLE_H2D_ON_COMPUTE_STREAM = Setting(
    "pageable_h2d_on_compute_stream", SWITCH, True, "The same, for pageable memory"
)

SYNC_EACH_NODE = Setting(
    "sync_each_node",
    SWITCH,
    False,
    "Wait after every step, so that a fault names its node. Nothing is captured",
)
CHECK_NUMERICS = Setting(
    "check_numerics", SWITCH, False, "Raise at the first node that makes a NaN or an infinity"
)
MEMORY_COLORING = Setting(
    "memory_coloring",
    SWITCH,
    False,
    "Colour memory to catch overruns, use after free and reads of what was never written",
)

DISABLE_GRAPPLER = Setting(
    "disable_grappler", SWITCH, False, "Skip every optimisation, as `optimize=False` does"
)
DUMP_GRAPHDEF = Setting(
    "dump_graphdef", SWITCH, False, "Write the graph as text before the passes and after each"
)
DUMP_GRAPHDEF_DIR = Setting(
    "dump_graphdef_dir",
    PATH,
    ".",
    "The folder for those dumps",
    shown_default="the working directory",
)
VMODULE: Setting[tuple[tuple[str, int], ...]] = Setting(
    "vmodule", LEVELS, (), "Log these modules at level 1 (INFO) or 2 (DEBUG)", shown_default="none"
)

TELEMETRY_ENABLED = Setting(
    "telemetry_enabled",
    SWITCH,
    False,
    "Log allocations, kernels, copies and events",
    is_option=False,
)
TELEMETRY_LOG_PATH: Setting[str | None] = Setting(
    "telemetry_log_path",
    PATH,
    None,
    "The file that the log is appended to",
    is_option=False,
    shown_default="stderr",
)
TELEMETRY_BUFFER_SIZE = Setting(
    "telemetry_buffer_size",
    whole_number(1, 100_000_000),
    10_000,
    "How many events may wait to be written",
    is_option=False,
)
TELEMETRY_FLUSH_MS = Setting(
    "telemetry_flush_ms",
    whole_number(1, 3_600_000),
    100,
    "Milliseconds between writes",
    is_option=False,
)
TELEMETRY_STACK_TRACE = Setting(
    "telemetry_stack_trace", SWITCH, False, "Add the Python stack to events", is_option=False
)
TELEMETRY_WATCH_MEMORY = Setting(
    "telemetry_watch_memory",
    SWITCH,
    False,
    "Ask the device for its free memory around each kernel, to find the kernel that leaks",
    is_option=False,
)

GROUPS: dict[str, tuple[Setting[object], ...]] = {
    "Precision": (AUTO_MIXED_PRECISION, AMP_MODE),
    "Devices": (
        LIBRARY,
        CAPTURE,
        PINNED_FEED,
        COPY_STREAM,
        PINNED_H2D_ON_COMPUTE_STREAM,
        PAGEABLE_H2D_ON_COMPUTE_STREAM,
    ),
    "Checks": (SYNC_EACH_NODE, CHECK_NUMERICS, MEMORY_COLORING),
    "The optimiser and logs": (DISABLE_GRAPPLER, DUMP_GRAPHDEF, DUMP_GRAPHDEF_DIR, VMODULE),
    "Telemetry": (
        TELEMETRY_ENABLED,
        TELEMETRY_LOG_PATH,
        TELEMETRY_BUFFER_SIZE,
        TELEMETRY_FLUSH_MS,
        TELEMETRY_STACK_TRACE,
        TELEMETRY_WATCH_MEMORY,
    ),
}
OPTIONS = {each.name: each for group in GROUPS.values() for each in group if each.is_option}
"""Those that `compile` and `Context` take on every backend."""
