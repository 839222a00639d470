"""CUDA's rules about devices, enforced on CPU tensors that claim to be on a GPU.

It says nothing of kernels or memory. The tests that are marked ``gpu`` run on a real one.
"""

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
READS = {"item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__float__", "cpu"}
# These ask nothing of their arguments' devices.
LENIENT = {"__set__", "untyped_storage", "_has_compatible_shallow_copy_type", "_parse_to", "device"}
LIKE_THE_FIRST = {"copy_", "expand_as", "view_as"}


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "claims_gpu")


def claim(tensor):
    tensor.untyped_storage().claims_gpu = True


class FakeGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.claimed = torch.device(device)

    @property
    def device(self):
        return self.claimed


class FakeAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def fake_trainer(**options):
    options |= {"accelerator": FakeAccelerator(), "strategy": SingleDeviceStrategy(GPU)}
    return Trainer(**options)


class FakeGPU(TorchFunctionMode):
    """Raises where CUDA would, and counts the calls on the device and the values read back."""

    calls = 0
    reads = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name in LENIENT:
            return function(*args, **kwargs)
        if name == "__get__" and on_gpu(args[0]):
            claims = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) in claims:
                return claims[attribute]
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        uses_gpu = any(map(on_gpu, tensors))
        self.reads += uses_gpu and name in READS
        if name in ("to", "cpu"):
            return self.moved(name, *args, **kwargs)
        on_host = [t for t in tensors if not on_gpu(t) and t.ndim and t.numel()]
        if name in LIKE_THE_FIRST:
            uses_gpu = on_gpu(args[0])
        elif name in ("__getitem__", "__setitem__") and on_gpu(args[0]):  # an index may be anywhere
            assert not any(t is value for t in on_host for value in args[2:]), "two devices"
        else:
            assert not (uses_gpu and on_host), f"{name} takes tensors on two devices"
            assert not (uses_gpu and name in ("numpy", "__array__")), "NumPy cannot read a GPU"
        if kwargs.get("device") is not None:
            uses_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu"
        if generator := kwargs.get("generator"):
            assert (generator.device.type == "cuda") == uses_gpu, f"{name}: generator elsewhere"
        result = function(*args, **kwargs)
        if uses_gpu:
            self.calls += 1
            for leaf in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
                if torch.is_tensor(leaf):
                    claim(leaf)
        return result

    def moved(self, name, tensor, *targets, **options):
        to_gpu = on_gpu(tensor) and name == "to"
        dtype = options.get("dtype") or tensor.dtype
        for target in (*targets, options.get("device")):
            if torch.is_tensor(target):
                to_gpu = on_gpu(target)
                dtype = target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                to_gpu = torch.device(target).type == "cuda"
        result = tensor.to(dtype, copy=to_gpu != on_gpu(tensor))
        if to_gpu:
            claim(result)
        return result
