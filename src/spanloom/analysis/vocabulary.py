"""What each producer's spans mean. Analyses know only these roles and facts.

| role | is |
|---|---|
| `compute`, `communication`, `copy` | a device's work; of several, the last wins |
| `call` | a host call, which launched the work that shares its correlation |
| `wait` | a call that blocks until the device catches up |
| `host_communication` | a collective that runs on the host |
| `step`, `loader`, `operator`, `module`, `annotation` | the program's own structure |
| `inference`, `workload` | one run of a network, and one layer's work within it |
| `tile_window`, `tile_call` | the time in which a tile was traced, and a call of a kernel in it |
| `tile_stall`, `tile_traffic` | its core held up, and its ports, DMA channels and banks at work |
| `backward` | an operator that runs for a gradient |
| `task` | a library's own marker, which says less than the operator around it |
| `profiler` | time that the recording cost the program |
| `internal` | nobody's time |
"""

from typing import NamedTuple


class Rule(NamedTuple):
    """SQL over a span's columns, and over those of its track."""

    spans: str
    tracks: str = "true"


class Producer(NamedTuple):
    has_track: str  # a producer is left out of a trace without such a track
    roles: dict[str, Rule]
    facts: dict[str, str]  # SQL for a value, which is null where it does not apply


def argument(name: str, kind: str = "VARCHAR") -> str:
    return f"TRY_CAST(args ->> '$.\"{name}\"' AS {kind})"


# A recording's steps have a track of their own, and only repeat the time of the threads' spans.
IS_RECORDED_STEP = "category = 'step' AND name LIKE 'ProfilerStep#%'"
_HOST = "kind <> 'device'"
_NCCL = "regexp_matches(name, '^[nr]ccl')"

# ROCm keeps CUDA's categories, and our own recordings and OpenCL item adopt them.
PYTORCH = Producer(
    "true",
    {
        "compute": Rule("category IN ('kernel', 'Kernel')"),
        "communication": Rule(f"category IN ('kernel', 'Kernel') AND {_NCCL}"),
        "copy": Rule("category IN ('gpu_memcpy', 'gpu_memset', 'Memcpy', 'Memset')"),
        "call": Rule("category IN ('cuda_runtime', 'cuda_driver', 'Runtime', 'opencl_runtime')"),
        "wait": Rule(
            """category IN ('cuda_runtime', 'cuda_driver', 'Runtime') AND (
                   name LIKE '%Synchronize%' OR name IN ('cudaFree', 'hipFree')
                   OR (name LIKE '%Memcpy%' AND name NOT LIKE '%Async%'))"""
        ),
        "host_communication": Rule("regexp_matches(name, '^(gloo|mpi|ucc):')", _HOST),
        "step": Rule("name LIKE 'ProfilerStep#%' AND category <> 'gpu_user_annotation'", _HOST),
        "loader": Rule("name LIKE 'enumerate(DataLoader)%'", _HOST),
        "operator": Rule("category IN ('cpu_op', 'Operator')"),
        "module": Rule("name LIKE 'nn.Module: %'"),
        "annotation": Rule("category IN ('user_annotation', 'user')"),
        "backward": Rule("name LIKE 'autograd::engine::evaluate_function%'"),
        "task": Rule("name = 'record_param_comms' OR name LIKE 'nccl:%'"),
        "profiler": Rule("category = 'spanloom'"),
        "internal": Rule("category = 'Trace'"),
    },
    {
        "direction": "nullif(regexp_extract(name, '\\b[HDPA]to[HDPA]\\b'), '')",
        "memory": "nullif(lower(regexp_extract(name, 'Pageable|Pinned')), '')",
        "bytes": argument("bytes", "BIGINT"),
        "call_bytes": argument("size", "BIGINT"),
        "shapes": argument("Input Dims"),
        "collective": argument("Collective name"),
        "elements": f"""greatest({argument("In msg nelems", "BIGINT")},
                                 {argument("Out msg nelems", "BIGINT")})""",
        "element_type": argument("dtype"),
        "group": f"""nullif(concat_ws(' ', {argument("Process Group Name")},
                                     {argument("Process Group Ranks")}), '')""",
        "group_size": argument("Group size", "BIGINT"),
        "sequence": argument("Seq", "BIGINT"),
    },
)

OPENCL = Producer(
    "kind = 'device' AND tid LIKE 'queue %'",
    {
        # A transfer that outlasts its call was not blocking, and then no gap opens within it.
        "wait": Rule(
            """category = 'opencl_runtime'
               AND regexp_matches(name, '^cl(Finish|WaitForEvents|Enqueue(Read|Map))')"""
        )
    },
    {
        "direction": """CASE WHEN name LIKE 'write %' THEN 'HtoD'
                             WHEN name LIKE 'read %' THEN 'DtoH' END"""
    },
)

_STREAM = "process = 'Ascend Hardware' AND thread LIKE 'Stream %'"
_TASK = argument("Task Type")
ASCEND = Producer(
    "process IN ('Ascend Hardware', 'Overlap Analysis')",
    {
        "compute": Rule(
            f"""{_TASK} IN ('AI_CORE', 'AI_VECTOR_CORE', 'AI_CPU', 'MIX_AIC', 'MIX_AIV', 'DSA_SQE')
                AND NOT regexp_matches(name, '(Aicpu|Aiv)Kernel$')""",
            _STREAM,
        ),
        "communication": Rule(
            "true", "process IN ('HCCL', 'Communication') AND thread LIKE '%Communication%'"
        ),
        # In 2023 the parts of a collective had this name too, and only they had it as their type.
        "copy": Rule(f"name = 'MEMCPY_ASYNC' AND {_TASK} IS DISTINCT FROM name", _STREAM),
        "call": Rule(
            "name = 'Node@launch' OR name LIKE 'AscendCL@aclrtMemcpy%'", "process = 'CANN'"
        ),
        "wait": Rule("name LIKE 'AscendCL@aclrtSynchronize%' OR name = 'AscendCL@aclrtMemcpy'"),
        "step": Rule("regexp_matches(name, '^Iteration \\d+$')", "thread LIKE 'Step Trace%'"),
        "annotation": Rule(
            "category = 'cpu_op' AND regexp_matches(name, '^[^:]*[#. ][^:]*$')",
            "process = 'Python'",
        ),
        # The launcher's own name for a task, inside the operator that has the shapes.
        "task": Rule("NOT regexp_matches(name, '::|Backward|[#. ]')", "process = 'Python'"),
    },
    {
        "direction": f"""CASE {argument("memcpy direction")} WHEN 'host to device' THEN 'HtoD'
                         WHEN 'device to host' THEN 'DtoH' WHEN 'device to device'
                             THEN 'DtoD' END""",
        "bytes": argument("data size(Byte)", "BIGINT"),
        "elements": argument("count", "BIGINT"),
        "element_type": argument("data_type"),
        "group": "nullif(regexp_extract(name, '^hcom_\\w+?__(\\d+)_', 1), '')",
        # After 2023 a pid packs the device into its low five bits.
        "device": """CASE WHEN labels = 'NPU' AND EXISTS (
                         FROM all_tracks WHERE process = 'Ascend Hardware' AND length(pid) > 4)
                     THEN 'NPU ' || TRY_CAST(pid AS BIGINT) % 32 END""",
        "origin_flow": "'async_npu'",
    },
)

_XLA_WORK = """process LIKE '/device:%'
               AND (thread LIKE 'Stream #%' OR (thread = 'XLA Ops' AND process LIKE '%TPU%'))"""
_XLA_HOST = "process LIKE '/host:%'"
XLA = Producer(
    "regexp_matches(process, '^/(host|device):')",
    {
        "compute": Rule("true", _XLA_WORK),
        "communication": Rule(
            f"""{_NCCL} OR regexp_matches(name,
                '^%?(all-(reduce|gather|to-all)|reduce-scatter|collective-permute)')""",
            _XLA_WORK,
        ),
        "copy": Rule("regexp_matches(name, '^Mem(cpy|set)')", _XLA_WORK),
        "call": Rule("correlation IS NOT NULL", _XLA_HOST),
        "wait": Rule(
            "regexp_matches(name, 'Synchronize|BlockHostUntil|block_until_ready')", _XLA_HOST
        ),
        "step": Rule("contains(args, '\"step_num\"')", _XLA_HOST),
        "operator": Rule("contains(args, '\"hlo_op\"') OR name LIKE 'PjitFunction(%'", _XLA_HOST),
    },
    {
        "direction": """nullif(replace(regexp_extract(name, '^Memcpy([HDP]2[HDP])', 1), '2',
            'to'), '')""",
        "memory": "nullif(regexp_extract(args, 'kind_\\w+:(pageable|pinned)', 1), '')",
        "bytes": "TRY_CAST(regexp_extract(args, '\\b(?:size|num_bytes):(\\d+)', 1) AS BIGINT)",
        "device": """nullif(replace(
            regexp_extract(process, '^/device:(\\w+:\\d+)', 1), ':', ' '), '')""",
    },
)

ARM_NN = Producer(
    "true",
    {
        "step": Rule("category = 'inference'", _HOST),
        "inference": Rule("category = 'inference'", _HOST),
        "workload": Rule("category = 'workload'", _HOST),
    },
    {"backend": argument("backend"), "network": argument("network")},
)

_TILE = "process LIKE 'AIE tile %'"
AI_ENGINE = Producer(
    _TILE,
    {
        "tile_window": Rule("true", f"{_TILE} AND thread LIKE '%: traced'"),
        "tile_call": Rule("category IN ('aie_kernel', 'aie_function')", _TILE),
        "tile_stall": Rule(
            "true", f"{_TILE} AND regexp_matches(thread, '(?i): [a-z]+(_core)?_STALL$')"
        ),
        "tile_traffic": Rule(
            "true", f"{_TILE} AND regexp_matches(thread, '(?i): (PORT|\\w*DMA|CONFLICT)_')"
        ),
    },
    {
        "cycles": argument("cycles", "BIGINT"),
        "stall": "nullif(regexp_extract(lower(thread), ': ([a-z]+)(_core)?_stall$', 1), '')",
        # What it says of a stall at the same moment: the input is late, or the output is.
        "side": """CASE
            WHEN regexp_matches(thread, '(?i)S2MM.*STARVATION|PORT_RUNNING.*S2MM') THEN 'input'
            WHEN regexp_matches(thread, '(?i)MM2S.*STREAM_BACKPRESSURE|PORT_(RUN|STALL).*MM2S')
                THEN 'output' END""",
    },
)

_CARD = "kind = 'device' AND thread LIKE '% / Executions'"
XRT = Producer(
    f"tid LIKE '%Host Trace /%' OR {_CARD}",
    {
        # Without device trace, OpenCL's own times are the best there is.
        "compute": Rule(
            "category = 'kernel_enqueue'", f"NOT EXISTS (FROM all_tracks WHERE {_CARD})"
        ),
        "copy": Rule("category IN ('read_buffer', 'write_buffer', 'copy_buffer')"),
        "wait": Rule(
            """category IN ('api_call', 'opencl_api_call')
               AND regexp_matches(name, '(?i)wait|^clFinish$|::sync$|SyncBO$')"""
        ),
    },
    {
        "direction": """CASE category WHEN 'read_buffer' THEN 'DtoH' WHEN 'write_buffer' THEN 'HtoD'
                                      WHEN 'copy_buffer' THEN 'DtoD' END""",
        # XRT times copies on the host, and does not say which card they are for.
        "device": f"""CASE WHEN {_CARD} THEN process WHEN tid LIKE '%Host Trace /%' THEN (
                          SELECT if(count(DISTINCT process) = 1, min(process), 'XRT')
                          FROM all_tracks WHERE {_CARD}) END""",
    },
)

PRODUCERS = (XRT, AI_ENGINE, ARM_NN, ASCEND, XLA, OPENCL, PYTORCH)
