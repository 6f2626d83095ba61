"""A stand-in for a CUDA card, which finds device faults on a machine that has none.

The CPU does all the arithmetic. The stand-in only remembers which memory was asked for on the card,
and holds each call to CUDA's rules. It cannot see inside a backward pass, or into another thread.
"""

import traceback
import weakref
from pathlib import Path

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

ROOT = Path(__file__).parents[2]
OUR_CODE = tuple(str(ROOT / folder) for folder in ("clap_pyro", "examples", "tests"))
CARD = torch.device("cuda", 0)
WHEREABOUTS = {"device": CARD, "is_cuda": True, "is_cpu": False}

MOVES = {"to", "cpu", "cuda", "type_as"}
# These take a shape or a type from their other tensors, or exist to cross between devices.
CROSSING = {"copy_", "expand_as", "view_as", "reshape_as", "broadcast_tensors", "new_tensor"}
CROSSING |= {"__set__", "_has_compatible_shallow_copy_type", "backward", "grad"}
# Only elementwise kernels read a 0-d CPU tensor as a number. Any that is not listed is refused.
ELEMENTWISE = {"add", "sub", "rsub", "mul", "div", "rdiv", "pow", "rpow", "remainder", "xlogy"}
ELEMENTWISE |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "maximum", "minimum"}
ELEMENTWISE |= {"where", "fill", "masked_fill"}
# These read a card's tensor as a number, and build on the CPU unless they are given a device.
FACTORIES = {"zeros", "ones", "empty", "full", "eye", "arange", "rand", "randn", "randint"}
FLOATS_ONLY = {"matmul", "mm", "bmm", "mv", "dot", "conv2d", "avg_pool2d", "interpolate"}


def tensors_in(*values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


def names_the_card(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


class StandInCard(TorchFunctionMode):
    """Within ``with``, "cuda" is a device. Leaving fails if a real card would have refused a call.

    Faults wait until then, as the code under test may catch errors, and one run can list them all.
    """

    def __init__(self, monkeypatch):
        super().__init__()
        self.memory = weakref.WeakSet()  # Storages, so that views and parameters follow their data.
        self.faults, self.calls = set(), 0
        self.generator = torch.Generator()
        # Draws come from the CPU's stream, which lets a seeded answer be compared with the CPU's.
        for name, value in {
            "device_count": lambda: 1,
            "mem_get_info": lambda device: (2**33, 2**33),
            "default_generators": (self.generator,),
            "get_rng_state": lambda device: self.generator.get_state(),
            "set_rng_state": lambda state, device: self.generator.set_state(state),
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)

    def __exit__(self, *error):
        super().__exit__(*error)
        faults, self.faults = sorted(self.faults), set()
        assert not faults, "\n".join(["A CUDA card would refuse:", *faults])

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in MOVES or kwargs.get("device") is not None:
            return self._placed(name, func, args, kwargs)
        inputs = list(tensors_in(*args, *kwargs.values()))
        on_cpu = [tensor for tensor in inputs if not self.holds(tensor)]
        if len(on_cpu) == len(inputs):
            return func(*args, **kwargs)
        self.calls += 1
        self._check_generator(name, kwargs)
        if reason := self._objection(name, args, inputs, on_cpu):
            self._note(name, reason)
        result = func(*args, **kwargs)
        # What is computed from the card lies on it. A CPU input's own memory stays where it is.
        follows_first = name in ("__getitem__", "tensor", "as_tensor")
        stays_on_cpu = name in FACTORIES or (follows_first and not self.holds(args[0]))
        for tensor in () if stays_on_cpu else tensors_in(result):
            if all(tensor.untyped_storage() is not other.untyped_storage() for other in on_cpu):
                self.memory.add(tensor.untyped_storage())
        return result

    def holds(self, value):
        return isinstance(value, Tensor) and value.untyped_storage() in self.memory

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getattr(getter.__self__, "__name__", None)
        if not self.holds(tensor):
            return value
        if isinstance(value, Tensor):  # Autograd makes a gradient out of our sight.
            self.memory.add(value.untyped_storage())
        return WHEREABOUTS.get(name, value)

    def _placed(self, name, func, args, kwargs):
        """Run a call that says where its result goes."""
        to_card = self._is_bound_for_card(name, args, kwargs)
        if to_card:
            self._check_generator(name, kwargs)
        args = ["cpu" if names_the_card(value) else value for value in args]
        kwargs = {key: "cpu" if names_the_card(value) else value for key, value in kwargs.items()}
        result = args[0] if name == "cuda" else func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return (CARD, *result[1:]) if to_card else result  # Module.to parses its arguments.
        # A real move copies. Here the result may share memory with a tensor or an array.
        if self.holds(result) != to_card:
            if name in MOVES or name in ("as_tensor", "asarray"):
                result = result.clone()
            if to_card:
                self.memory.add(result.untyped_storage())
        return result

    def _is_bound_for_card(self, name, args, kwargs):
        for place in (name, kwargs.get("device"), *(args[1:] if name in MOVES else ())):
            if isinstance(place, Tensor):
                return self.holds(place)
            if isinstance(place, torch.device) or str(place).startswith(("cpu", "cuda")):
                return names_the_card(place)
        return self.holds(args[0])

    def _objection(self, name, args, inputs, on_cpu):
        if name in ("numpy", "__array__"):
            return "NumPy cannot read the card's memory"
        if name in FLOATS_ONLY and not (inputs[0].is_floating_point() or inputs[0].is_complex()):
            return "the card has no kernel for integers"
        if name in ("__getitem__", "__setitem__"):
            return self._indexing_objection(*args)
        if not on_cpu or name in CROSSING:
            return None
        writes_to_cpu = name.endswith("_") and name[0] != "_" and on_cpu[0] is inputs[0]
        numbers = name.strip("_") in ELEMENTWISE and not any(tensor.dim() for tensor in on_cpu)
        return None if numbers and not writes_to_cpu else "its tensors are on two devices"

    def _indexing_objection(self, tensor, index, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
        if not self.holds(tensor) and any(map(self.holds, arrays)):
            return "a CPU tensor is indexed from the card"
        # Assigning to a slice is a copy, which may cross. Assigning through an array is a kernel.
        if arrays and isinstance(value, Tensor) and self.holds(value) != self.holds(tensor):
            return "the values are on another device" if value.dim() or self.holds(value) else None
        return None

    def _check_generator(self, name, kwargs):
        if kwargs.get("generator") not in (None, self.generator):
            self._note(name, "a CPU generator draws for the card")

    def _note(self, name, reason):
        ours = [f for f in traceback.extract_stack() if f.filename.startswith(OUR_CODE)]
        frame = next(frame for frame in reversed(ours) if frame.filename != __file__)
        place = f"{Path(frame.filename).relative_to(ROOT)}:{frame.lineno}"
        self.faults.add(f"{place}: {name}: {reason}\n    {frame.line}")
