"""An accelerator that is only a tag on a tensor's memory, and is as strict as a real one."""

from contextlib import contextmanager
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from acclimate._engine import runtime

# Of the real devices, it is the one without float64.
DEVICE = torch.device("mps", 0)
_CPU = torch.device("cpu")
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# These take tensors of any two devices, and give none.
_BETWEEN_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


class DeviceError(BaseException):
    """What a real accelerator would refuse. No handler of the product's may swallow it."""


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False) if tensor.layout == torch.strided else False


def _tag(tensor):
    if tensor.dtype == torch.float64:
        raise DeviceError("float64 on the device")
    if tensor.layout == torch.strided:
        tensor.untyped_storage().is_on_device = True


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for part in value for tensor in _tensors_in(part)] if isinstance(value, list | tuple) else []


class _Tagging(TorchFunctionMode):
    """Everything runs on the CPU, and whatever is computed from a tagged tensor is tagged."""

    calls_on_device = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu"):
            return self._moved(name, arguments, options)
        if name == "_parse_to":
            return function(*arguments, **options)
        given = _tensors_in([arguments, options])
        is_there = any(map(is_on_device, given))
        if is_there:
            self.calls_on_device += 1
            _check(name, given, arguments, options)
        if options.get("device") is not None:
            return self._made(function, arguments, options)
        result = function(*arguments, **options)
        if is_there and name not in _BETWEEN_DEVICES:
            for tensor in _tensors_in(result):
                _tag(tensor)
        return result

    def _attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not is_on_device(tensor):
            return value
        if name == "grad" and value is not None:
            _tag(value)
        return {"device": DEVICE, "is_cpu": False}.get(name, value)

    def _moved(self, name, arguments, options):
        tensor, *rest = arguments
        device, dtype = _CPU if name == "cpu" else options.pop("device", None), options.pop("dtype", None)
        for argument in rest:
            if isinstance(argument, Tensor):
                device, dtype = DEVICE if is_on_device(argument) else _CPU, argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif isinstance(argument, str | torch.device):
                device = argument
        goes_there = is_on_device(tensor) if device is None else torch.device(device).type == DEVICE.type
        options["copy"] = options.get("copy", False) or goes_there != is_on_device(tensor)
        moved = tensor.to(None if goes_there else device, dtype, **options)
        if goes_there:
            _tag(moved)
        return moved

    def _made(self, function, arguments, options):
        goes_there = torch.device(options["device"]).type == DEVICE.type
        if goes_there and options.get("generator") is not None:
            raise DeviceError("mixed devices: the CPU's generator")
        made = function(*arguments, **options | {"device": _CPU} if goes_there else options)
        if function.__name__ == "as_tensor" and goes_there != is_on_device(made):
            made = made.clone()
        if goes_there:
            _tag(made)
        return made


def _check(name, given, arguments, options):
    if name in ("numpy", "__array__") and not options.get("force"):
        raise DeviceError(".numpy() of a tensor on the device")
    if name in _BETWEEN_DEVICES:
        return
    if name in _INDEXING and is_on_device(arguments[0]):
        # An index may stay on the CPU.
        given = _tensors_in(arguments[2:])
    # So may a single number, unless it is the one that is written to.
    is_written = name in _INDEXING or (name.endswith("_") and not name.endswith("__"))
    if any(not is_on_device(tensor) and (tensor.ndim or (is_written and tensor is arguments[0])) for tensor in given):
        raise DeviceError(f"mixed devices in {name}")


@contextmanager
def pretend_device(half_precision=False):
    """Make `device="auto"` choose it. With `half_precision`, it has bf16 as an NVIDIA card does."""
    generator = {"get_rng_state": lambda _: torch.get_rng_state(), "set_rng_state": Mock(), "manual_seed": Mock()}
    with (
        patch.object(runtime, "_has", lambda kind, _: kind != "cuda"),
        patch.object(runtime.Runtime, "autocast", lambda _: torch.autocast("cpu", torch.bfloat16, half_precision)),
        patch.multiple(torch.mps, **generator),
        _Tagging() as mode,
    ):
        runtime.get_runtime.cache_clear()
        try:
            yield mode
        finally:
            runtime.get_runtime.cache_clear()
