"""Every private call of PyTorch's that the device makes. A new version can break only this file.

PyTorch lets Python add a device, but not its allocator, generators or pinned memory. So a storage
is made around a made-up address, and carries its nn tensor as the attribute `nn`. What would ask
the missing allocator, and crash, is replaced.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch import _C, _decomp, _ops, _prims_common
from torch.utils import _pytree

import nn_host

NAME = "nnx"
KEY = "PrivateUse1"
AUTOGRAD_KEY = "AutogradPrivateUse1"
AUTOCAST_KEY = "AutocastPrivateUse1"

_OLDEST = "2.16"
_NEEDED = """_C._acc.create_empty_tensor _C._construct_storage_from_data_pointer
    UntypedStorage._swap_data_ptr_ utils.backend_registration._setup_privateuseone_for_python_backend
    _C._accelerator_synchronizeDevice _C._accelerator_isAllocatorInitialized _C._accelerator_emptyCache
    _C._accelerator_resetPeakStats _C._accelerator_getDeviceStats
"""

aten = torch.ops.aten
OpOverload: TypeAlias = _ops.OpOverload
from_dlpack, get_decompositions = _C._from_dlpack, _decomp.get_decompositions
memory_format_of = _prims_common.suggest_memory_format
tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
_ADDRESSES = (1 << 63) - 1
_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)
_AUTOCAST = _C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1)
# Kernels stay registered for as long as their library lives.
_libraries: dict[str, torch.library.Library] = {}


def check() -> None:
    """Raises an error unless this PyTorch can take the device."""

    def has(path: str) -> bool:
        parts = path.split(".")
        return functools.reduce(lambda it, part: getattr(it, part, None), parts, torch) is not None

    if torch.__version__ < _OLDEST or not all(map(has, _NEEDED.split())):
        raise nn_host.UnsupportedError(
            f"the device {NAME!r} relies on private calls of PyTorch {_OLDEST}, which "
            f"{torch.__version__} lacks. Install {_OLDEST}, or use torch.compile(backend='nn')."
        )
    taken = _C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise nn_host.UnsupportedError(
            f"PyTorch has room for one added device, and {taken!r} has it. Leave out its import."
        )


def add_device(module: ModuleType) -> None:
    """Makes the device known, with `module` as `torch.nnx`."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, module)
    _library("_").fallback(torch.library.fallthrough_kernel, AUTOCAST_KEY)
    _replace_storage_methods()
    # Now that it is PyTorch's accelerator, a DataLoader would ask it for pinned memory.
    register(aten._pin_memory.default, lambda x, _device=None: x.clone(), "CPU")
    # Otherwise `Module.to` would make new parameters, and untie those that are shared.
    for key in (KEY, AUTOGRAD_KEY):
        register(aten._has_compatible_shallow_copy_type.default, _are_dense, key)

    accelerator = {
        "synchronizeDevice": module.synchronize,
        "isAllocatorInitialized": module.is_available,
        "emptyCache": module.empty_cache,
        "resetPeakStats": module.reset_peak_memory_stats,
        "resetAccumulatedStats": lambda _index: None,
        "getMemoryInfo": _no_memory_info,
        "getDeviceStats": lambda _index: _statistics(module),
    }
    for name, function in accelerator.items():
        setattr(_C, f"_accelerator_{name}", function)


def _are_dense(*tensors: torch.Tensor) -> bool:
    is_plain = [type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ for x in tensors]
    kinds = {(x.layout, x.is_nested or x.is_quantized or x.is_meta) for x in tensors}
    return all(is_plain) and kinds == {(torch.strided, False)}


def _no_memory_info(_index: int) -> None:
    raise NotImplementedError(f"{NAME} does not know how much of its device's memory is free")


def _statistics(module: ModuleType) -> dict[str, Any]:
    allocated = {"current": module.memory_allocated(), "peak": module.max_memory_allocated()}
    # The pool keeps no peak of its own, so this one is a lower bound.
    reserved = {"current": module.memory_reserved()}
    reserved["peak"] = max(reserved["current"], allocated["peak"])
    return {"allocated_bytes": {"all": allocated}, "reserved_bytes": {"all": reserved}}


def _replace_storage_methods() -> None:
    storage = torch.UntypedStorage
    create, new = storage.__new__, storage.new

    def create_any(cls: type, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != NAME:
            return create(cls, *args, **kwargs)
        data = args[0] if args else 0
        make = torch.empty if isinstance(data, int) else torch.tensor
        return make(data, dtype=torch.uint8, device=device).untyped_storage()

    def new_any(self: Any) -> Any:
        return storage(device=self.device) if self.device.type == NAME else new(self)

    def through_the_host(name: str, writes: bool) -> Callable[..., Any]:
        method = getattr(storage, name)

        def any_storage(self: Any, *args: Any) -> Any:
            if self.device.type != NAME:
                return method(self, *args)
            copy = self.cpu()
            result = method(copy, *args)
            return self.copy_(copy) if writes else result

        return any_storage

    replaced = {"__new__": staticmethod(create_any), "new": new_any}
    for name, writes in {"_write_file": False, "_set_from_file": True, "_byteswap": True}.items():
        replaced[name] = through_the_host(name, writes)
    for name, method in replaced.items():
        setattr(storage, name, method)


def _library(namespace: str) -> torch.library.Library:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace]


def register(operator: OpOverload, kernel: Callable[..., Any], key: str = KEY) -> None:
    _library(operator.namespace).impl(operator, kernel, key)


def register_for_the_rest(kernel: Callable[..., Any]) -> None:
    """It gets each operator that has no other kernel, before that one's arguments."""
    _library("_").fallback(kernel, KEY)


def overloads(name: str) -> list[OpOverload]:
    """The forms of an ATen operator that take tensors. TorchScript has others."""
    packet = getattr(aten, name, None)
    forms = [] if packet is None else [getattr(packet, each) for each in packet.overloads()]
    return [each for each in forms if _C._dispatch_has_kernel(each.name())]


def schema(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def is_composite(operator: OpOverload) -> bool:
    """Whether autograd sees only the operators that it is made of."""
    return bool(
        _C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd")
    )


def has_cpu_kernel(operator: OpOverload) -> bool:
    return bool(_C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"))


def on_metadata(operator: OpOverload) -> Callable[..., Any]:
    """An operator's kernel for the CPU, which must touch no element."""
    return functools.partial(operator._handle.redispatch_boxed, _CPU)


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_AUTOCAST)


def with_bits_of(like: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Marks x as conjugated or negated where `like` is, without computing that."""
    _C._set_conj(x, like.is_conj())
    _C._set_neg(x, like.is_neg())
    return x


def repeats_elements(x: torch.Tensor) -> bool:
    return bool(torch._debug_has_internal_overlap(x) == 1)


def hand_over(source: Any, target: Any) -> None:
    """Gives the target storage the source's memory and size, so that all its tensors follow."""
    # Only an empty storage can swap with one of another size.
    target._swap_data_ptr_(_C._construct_storage_from_data_pointer(0, target.device, 0))
    target._swap_data_ptr_(source)
    target.nn = source.nn


def tensor_maker(device: torch.device) -> Callable[..., torch.Tensor]:
    """A function that gives a tensor at the start of a buffer. Strides of None are row-major."""
    new_tensor, new_storage = _C._acc.create_empty_tensor, _C._construct_storage_from_data_pointer
    set_layout = on_metadata(aten.set_.source_Storage_storage_offset)

    def make(
        buffer: nn_host.Tensor,
        size: int,
        dtype: torch.dtype,
        shape: Sequence[int],
        strides: Sequence[int] | None,
    ) -> torch.Tensor:
        tensor = new_tensor(shape, dtype)
        storage: Any = tensor.untyped_storage()
        # No other storage has this address, and no memory either.
        storage._swap_data_ptr_(new_storage((id(buffer) << 16) & _ADDRESSES, device, size))
        storage.nn = buffer
        if strides is not None:
            set_layout(tensor, storage, 0, shape, strides)
        return tensor

    return make
