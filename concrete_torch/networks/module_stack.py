"""Copies of any `torch.nn.Module`, stored as one tensor and evaluated together by `torch.func`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value

from concrete_torch.errors import InputError, get_first_line, is_out_of_gpu_memory
from concrete_torch.runtime.devices import get_device_profile

type ModuleLike = nn.Module | Sequence[nn.Module]
type _Tensors = dict[str, Tensor]

_TEST_ROW_COUNT = 3
# Rounding in a matrix product depends on the batch size, and is large on unscaled inputs.
_ROW_TOLERANCE = 5e-3


@dataclass(frozen=True)
class ModuleStack:
    """Modules of one structure, each of which maps [rows, inputs] to [rows] or [rows, 1].

    They run in evaluation mode, so that each output depends on its row and the weights only.

    Attributes:
        template: A private copy of the first module.
        weights: Each module's trainable parameters, flattened in order, [modules, size].
        constants: The buffers and frozen parameters by name, each [modules, ...].
        is_vectorized: Whether `torch.vmap` supports the module. If not, a loop replaces it.
    """

    template: nn.Module
    weights: Tensor
    constants: _Tensors
    is_vectorized: bool = True

    @classmethod
    @torch.inference_mode(False)  # torch.func cannot differentiate inference tensors
    def from_modules(cls, modules: Sequence[nn.Module], X: Tensor) -> "ModuleStack":
        """Copy `modules` to the device and float type of X, and validate them on its rows.

        Args:
            modules: The caller's modules, which are not modified.
            X: The inputs, [rows, inputs].

        Returns:
            The stack.

        Raises:
            InputError: A module cannot be copied or evaluated, has no trainable parameter, couples
                its rows, or differs from the first in more than its parameters and buffers.
        """
        X = X[:: max(1, len(X) // _TEST_ROW_COUNT)][:_TEST_ROW_COUNT]
        copies = [_copy_module(module).to(X.device, X.dtype).eval() for module in modules]
        # This call also initialises the parameters of lazy modules.
        outputs = [_call_module(module, X) for module in copies]
        trainable, constants = zip(*map(_split_tensors, copies), strict=True)
        if not trainable[0]:
            raise InputError("module has no trainable parameter; set requires_grad on one.")
        structures = [
            (
                [type(layer).__name__ for layer in module.modules()],
                *({name: t.shape for name, t in group.items()} for group in groups),
            )
            for module, *groups in zip(copies, trainable, constants, strict=True)
        ]
        for index, structure in enumerate(structures):
            if structure != structures[0]:
                raise InputError(
                    "All modules must have the same class and parameter shapes, in every layer; "
                    f"module[{index}] differs from module[0]. Train it in a separate call."
                )
        stack = cls(
            copies[0],
            torch.stack([torch.cat([t.flatten() for t in group.values()]) for group in trainable]),
            {name: torch.stack([group[name] for group in constants]) for name in constants[0]},
        )
        for index, expected in enumerate(outputs):
            with torch.no_grad():
                actual = stack._evaluate(trainable[index], constants[index], X)
            if not torch.allclose(actual, expected, 1e-4, 1e-6, equal_nan=True):
                raise InputError(
                    f"The output of module[{index}] depends on more than X, its parameters and its "
                    "buffers. Remove any randomness in evaluation mode, and store each value that "
                    "differs between the modules with register_buffer."
                )
        _require_independent_rows(copies[0], X, outputs[0])
        try:
            indices = torch.zeros(2, dtype=torch.int64, device=X.device)
            with torch.no_grad():
                for compute in (stack.compute_outputs, stack.compute_gradients):
                    compute(stack.weights[indices], indices, X[:2].expand(2, -1, -1))
        except RuntimeError:
            return replace(stack, is_vectorized=False)
        return stack

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def elements_per_row(self) -> int:
        """An estimate of one module's activations on one row."""
        return sum(len(t) for t in self.template.parameters() if t.ndim) + 1

    def to(self, device: torch.device, dtype: torch.dtype) -> "ModuleStack":
        """Return a copy on `device`. `dtype` must be the stack's float type."""
        constants = {name: values.to(device) for name, values in self.constants.items()}
        template, weights = copy.deepcopy(self.template).to(device), self.weights.to(device, dtype)
        return replace(self, template=template, weights=weights, constants=constants)

    def with_private_template(self) -> "ModuleStack":
        """Return a copy for another thread, since `functional_call` modifies the template."""
        return replace(self, template=copy.deepcopy(self.template))

    def compute_outputs(self, weights: Tensor, indices: Tensor, X: Tensor) -> Tensor:
        """Evaluate each weight vector on its own rows.

        Args:
            weights: [count, size].
            indices: The module whose constants each weight vector uses, [count].
            X: The inputs, [count, rows, inputs].

        Returns:
            The outputs, [count, rows].
        """
        evaluate = self._map(self._evaluate, (0, 0, 0))
        return evaluate(self._unflatten(weights), self._select_constants(indices), X)

    def compute_population_outputs(self, weights: Tensor, X: Tensor) -> Tensor:
        """Evaluate all weight vectors on the same rows, with the first module's constants.

        Args:
            weights: [count, size].
            X: The inputs, [rows, inputs].

        Returns:
            The outputs, [count, rows].
        """
        max_elements = get_device_profile(X.device).max_tile_elements
        chunk_size = max(1, max_elements // (len(X) * self.elements_per_row))
        constants = {name: values[0] for name, values in self.constants.items()}
        evaluate = self._map(self._evaluate, (0, None, None))
        chunks = weights.split(chunk_size)
        return torch.cat([evaluate(self._unflatten(chunk), constants, X) for chunk in chunks])

    def compute_gradients(
        self, weights: Tensor, indices: Tensor, X: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Differentiate each output with respect to its weight vector.

        Args:
            weights: As for `compute_outputs`.
            indices: As for `compute_outputs`.
            X: As for `compute_outputs`.

        Returns:
            The gradients, [count, rows, size], and the outputs, [count, rows].
        """

        def evaluate_row(parameters: _Tensors, constants: _Tensors, row: Tensor) -> Tensor:
            return self._evaluate(parameters, constants, row[None])[0]

        transform: Callable[..., Any] = (
            grad_and_value if self.is_vectorized else _differentiate_with_autograd
        )

        def differentiate_row(*arguments: Any) -> tuple[Tensor, Tensor]:
            gradients, output = transform(evaluate_row)(*arguments)
            return torch.cat([gradient.flatten() for gradient in gradients.values()]), output

        differentiate = self._map(self._map(differentiate_row, (None, None, 0)), (0, 0, 0))
        gradients, outputs = differentiate(
            self._unflatten(weights), self._select_constants(indices), X
        )
        return gradients, outputs

    def to_modules(self) -> list[nn.Module]:
        """Create new modules with these weights and constants, in evaluation mode."""
        modules = [copy.deepcopy(self.template) for _ in range(len(self))]
        values = self._unflatten(self.weights) | self.constants
        for index, module in enumerate(modules):
            for group in _split_tensors(module):
                for name, tensor in group.items():
                    tensor.copy_(values[name][index])
        return modules

    def _evaluate(self, parameters: _Tensors, constants: _Tensors, X: Tensor) -> Tensor:
        values = parameters | constants
        tensors = {slot: values[name] for slot, name in self._slot_names.items()}
        # X is cloned, since a module may modify its input in place.
        return functional_call(self.template, tensors, (X.clone(),), tie_weights=False).reshape(-1)

    @cached_property
    def _slot_names(self) -> dict[str, str]:
        """For each attribute that holds a tensor, the first name of that tensor.

        torch's `tie_weights` fails to restore a submodule that is registered twice.
        """
        names: dict[int, str] = {}
        return {
            slot: names.setdefault(id(tensor), slot)
            for prefix, module in self.template.named_modules()
            for list_tensors in (module.named_parameters, module.named_buffers)
            for slot, tensor in list_tensors(prefix, recurse=False, remove_duplicate=False)
        }

    @cached_property
    def _trainable_shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in _split_tensors(self.template)[0].items()}

    def _unflatten(self, weights: Tensor) -> _Tensors:
        shapes = self._trainable_shapes
        blocks = weights.split_with_sizes([shape.numel() for shape in shapes.values()], 1)
        pairs = zip(shapes.items(), blocks, strict=True)
        return {name: block.reshape(len(weights), *shape) for (name, shape), block in pairs}

    def _select_constants(self, indices: Tensor) -> _Tensors:
        return {name: values[indices] for name, values in self.constants.items()}

    def _map(
        self, function: Callable[..., Any], in_dims: tuple[int | None, ...]
    ) -> Callable[..., Any]:
        """Vectorise `function` with `torch.vmap`, or with an equivalent loop."""
        if self.is_vectorized:
            return torch.vmap(function, in_dims)

        def select(argument: Tensor | _Tensors, index: int) -> Tensor | _Tensors:
            if isinstance(argument, Tensor):
                return argument[index]
            return {name: values[index] for name, values in argument.items()}

        def apply_in_loop(*arguments: Any) -> Any:
            pairs = list(zip(arguments, in_dims, strict=True))
            mapped = arguments[in_dims.index(0)]
            mapped = mapped if isinstance(mapped, Tensor) else next(iter(mapped.values()))
            results = [
                function(*(value if dim is None else select(value, index) for value, dim in pairs))
                for index in range(len(mapped))
            ]
            if isinstance(results[0], Tensor):
                return torch.stack(results)
            return tuple(map(torch.stack, zip(*results, strict=True)))

        return apply_in_loop


def as_module_list(module: ModuleLike) -> list[nn.Module]:
    """Convert one module, a sequence of modules or an `nn.ModuleList` to a list."""
    # A subclass of `nn.ModuleList` is one module, since it may define `forward`.
    is_list = isinstance(module, Sequence) or type(module) is nn.ModuleList
    modules = list(cast(Sequence[nn.Module], module)) if is_list else [cast(nn.Module, module)]
    if not modules or not all(isinstance(item, nn.Module) for item in modules):
        raise InputError(f"module must be a torch.nn.Module or a list of them; got {module!r}.")
    return modules


def _split_tensors(module: nn.Module) -> tuple[_Tensors, _Tensors]:
    """Detached views of the trainable parameters, and of all other tensors."""
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    trainable = {n: t.detach() for n, t in module.named_parameters() if t.requires_grad}
    return trainable, {n: t.detach() for n, t in tensors.items() if n not in trainable}


def _differentiate_with_autograd(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Replace `grad_and_value`, which rejects an `autograd.Function` without `setup_context`."""

    def differentiate(parameters: _Tensors, *arguments: Any) -> tuple[_Tensors, Tensor]:
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in parameters.items()}
        with torch.enable_grad():
            output = function(leaves, *arguments)
        if not output.requires_grad:
            return {name: torch.zeros_like(tensor) for name, tensor in leaves.items()}, output
        gradients = torch.autograd.grad(output, list(leaves.values()), materialize_grads=True)
        return dict(zip(leaves, gradients, strict=True)), output.detach()

    return differentiate


def _copy_module(module: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        if is_out_of_gpu_memory(error):
            raise
        raise InputError(f"module must support copy.deepcopy: {get_first_line(error)}") from error


@torch.no_grad()
def _call_module(module: nn.Module, X: Tensor) -> Tensor:
    """Return `module`'s outputs on a copy of X as [rows], after validating their shape."""
    try:
        output: Tensor = module(X.clone())
    except (RuntimeError, ValueError, IndexError) as error:
        if is_out_of_gpu_memory(error):
            raise
        raise InputError(f"module fails on X {list(X.shape)}: {get_first_line(error)}") from error
    shape = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
    # A module that ends with `squeeze()` returns a scalar for one row.
    if shape not in ([len(X)], [len(X), 1]) and (shape, len(X)) != ([], 1):
        raise InputError(f"module must return [rows] or [rows, 1]; got {shape} for {len(X)} rows.")
    return output.reshape(-1)


def _require_independent_rows(module: nn.Module, X: Tensor, outputs: Tensor) -> None:
    """The Jacobian is computed one row at a time, so a row alone must give the same output."""
    first = _call_module(module, X[:1])
    if not torch.allclose(first, outputs[:1], _ROW_TOLERANCE, _ROW_TOLERANCE, equal_nan=True):
        raise InputError(
            f"module's output for a row must not depend on the other rows; row 0 gives "
            f"{first.item():g} alone and {outputs[0].item():g} in a batch. Store any statistic of "
            "the batch as a buffer."
        )
