from collections.abc import Callable, Sequence
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any, overload

version: str

class Error(RuntimeError): ...

class Trials:
    @property
    def candidates(self) -> list[tuple[str, dict[str, int]]]: ...
    @property
    def starts(self) -> list[int]: ...
    def time(self, batch: Sequence[int], /) -> list[float]: ...

class Settings:
    cache: Path
    shipped_caches: list[Path]
    misses: Path
    trust_group: bool
    mode: str
    device: str
    log: str
    sync: bool
    budget_seconds: float
    max_candidates: int
    worker: bool
    search: str
    strategy: Callable[[Trials], object] | None

class Role(Enum):
    out = 1
    inout = 2
    constant = 3
    keyed = 5

class Gpu:
    name: str
    sm: int
    sm_count: int
    shared_bytes: int
    l2_bytes: int
    cluster_blocks: int

class Problem:
    @property
    def gpu(self) -> Gpu: ...
    @property
    def _argument_count(self) -> int: ...
    def dtype(self, argument: int | str, /) -> str: ...
    def element_bytes(self, argument: int | str, /) -> int: ...
    def rank(self, argument: int | str, /) -> int: ...
    def numel(self, argument: int | str, /) -> int: ...
    def size(self, argument: int | str, dim: int, /) -> int: ...
    def stride(self, argument: int | str, dim: int, /) -> int: ...
    def alignment(self, argument: int | str, /) -> int: ...
    def can_map(self, argument: int | str, /) -> bool: ...
    def value(self, argument: int | str, /) -> int: ...

class KernelSpec:
    name: str
    version: int
    source: str
    headers: dict[str, str]
    include_directories: list[Path]
    options: list[str]
    macros: bool
    entry: str
    tolerance: float | None
    tolerance_of_largest: bool
    integer_tolerance: int
    generate_data: bool
    partial_outputs: bool
    borrow: bool
    ignored_sizes: list[tuple[int, int]]

class LineSpec:
    def __init__(
        self,
        work: int,
        per_line: list[int],
        summary_size: int,
        tiles_held: int,
        constants: dict[str, float],
        /,
    ) -> None: ...

class Kernel:
    @overload
    def __init__(
        self,
        spec: KernelSpec,
        lines: LineSpec,
        dims: Sequence[int],
        parameters: Sequence[object],
        /,
    ) -> None: ...
    @overload
    def __init__(
        self,
        spec: KernelSpec,
        space: list[tuple[str, list[int]]],
        parameters: Sequence[object],
        is_pinned: bool,
        valid: Callable[[dict[str, int], Problem], bool],
        prefer: Callable[[Problem], dict[str, int]],
        plan: Callable[[dict[str, int], Problem], object],
        /,
    ) -> None: ...
    def run(self, arguments: tuple[Any, ...], /) -> bool: ...
    def launch(self, arguments: tuple[Any, ...], stream: int | None, /) -> None: ...
    def compile(
        self, described: tuple[Any, ...], architecture: str, /
    ) -> list[CompiledCandidate]: ...

class CompiledCandidate:
    name: str
    error: str
    registers: int
    spilled_bytes: int
    shared_bytes: int

class Operation:
    def run(self, arguments: tuple[Any, ...], out: object, /) -> Any: ...
    def results(self, described: tuple[Any, ...], /) -> list[tuple[str, list[int], list[int]]]: ...
    def launch(
        self, arguments: tuple[Any, ...], results: tuple[Any, ...], stream: int | None, /
    ) -> None: ...
    def compile_ahead(self, arguments: tuple[Any, ...], results: tuple[Any, ...], /) -> None: ...

class ImaginedTensor:
    def __init__(self, described: tuple[Any, ...], offset_bytes: int, /) -> None: ...

class Operator(Operation):
    def __init__(self, record: Record, wanted: Sequence[bool], /) -> None: ...

class Program(Operation):
    def __init__(
        self,
        text: str,
        name: str,
        input_count: int,
        nodes: Sequence[tuple[str, Sequence[int], object]],
        outputs: Sequence[int],
        /,
    ) -> None: ...
    def source(self, described: tuple[Any, ...], /) -> str: ...
    def backward(
        self, wanted: list[int], given: list[int], is_wide: bool, reads_outputs: bool, /
    ) -> tuple[list[int], list[int], list[tuple[str, list[int], Any]], list[int], list[int]]: ...

class Parameter:
    name: str
    kind: str
    may_be_none: bool
    is_keyword_only: bool
    is_internal: bool
    choices: list[str]
    default: str

class Gains(Enum):
    anywhere = 0
    if_misaligned = 1
    if_irregular = 2

class Record:
    name: str
    remark: str
    parameters: list[Parameter]
    results: dict[str, bool]
    takes_out: bool
    backward: list[str]
    constants: list[str]
    autocast: Enum
    takes_dtype_from_out: bool
    has_own_function: bool
    is_backward: bool
    serves: str
    gains: Gains
    def resolve(self, name: str, /) -> tuple[int, str]: ...

class ElementwiseRecord:
    name: str
    parameters: list[str]
    autocasts: bool
    serves: str

class TensorLayout:
    def __init__(self, tensor: object, /) -> None: ...
    def empty(self) -> Any: ...

class BackwardPlan:
    def __init__(
        self,
        apply: Callable[..., Any],
        result_count: int,
        saved: list[int],
        spares: list[int],
        held: Sequence[tuple[int, Callable[[Any], Any] | None]],
        choose_pass: Callable[[int, bool, bool], tuple[Any, Any]],
        unpack_changed_results: Callable[[Any, int, Exception], Any],
        /,
    ) -> None: ...
    def keep(self, context: object, values: tuple[Any, ...], /) -> None: ...

def declared_parameters(
    spec: KernelSpec, entry: str, /
) -> list[tuple[str, bool, int | None, str]] | None: ...
def for_each_candidate(calls: Callable[[], object], check: Callable[[str], object], /) -> None: ...
def records() -> list[Record]: ...
def serving_records() -> list[Record]: ...
def elementwise_records() -> list[ElementwiseRecord]: ...
def accelerate(
    function: Callable[..., Any],
    operation: Operation,
    parameters: list[tuple[str, int]],
    positional_count: int,
    defaults: dict[int, Any],
    slot_count: int,
    autocasts: bool,
    tuple_type: type | None,
    /,
) -> None: ...
def set_planner(planner: Callable[[str, str, bool], BackwardPlan], /) -> None: ...
def forward(context: object, launched: object, /, *tensors: object) -> Any: ...
def backward(context: object, /, *gradients: object) -> tuple[Any, ...]: ...
def attach_torch(torch: ModuleType, hidden: ModuleType, /) -> None: ...
def settings() -> Settings: ...
def configure(settings: Settings, /) -> None: ...
def synchronize() -> None: ...
def prepare(calls: Callable[[], None], /) -> None: ...
def run_if_ready(calls: Callable[[], object], /) -> bool: ...
def tuning_in_background(function: Callable[..., Any], /, *arguments: Any) -> Any: ...
def wait_for_tuning(seconds: float | None, /) -> bool: ...
def stats() -> dict[str, int]: ...
def problem_key(
    arguments: tuple[Any, ...], keywords: dict[str, Any], ignored: int, /
) -> bytes | None: ...
def try_launch(
    operation: Operation, arguments: tuple[Any, ...], results: tuple[Any, ...], waits: bool, /
) -> bool: ...
def plans_if_ready(
    operation: Operation, arguments: tuple[Any, ...], results: tuple[Any, ...], /
) -> str | None: ...
def beside_captures(ordinal: int, function: Callable[[], Any], /) -> Any: ...
def call_in_main_thread(function: Callable[[], None], /) -> None: ...
def find_verdict(subject: str, /) -> tuple[float, float] | None: ...
def save_verdict(subject: str, theirs: float, ours: float, /) -> None: ...

backward_method: Callable[..., Any]
