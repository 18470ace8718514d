"""Native block functions, as ctypes, cffi, capsules and numba's `cfunc` hold them."""

import ctypes
from typing import Any

# The number of arguments in each version of the block ABI.
_ARGUMENTS = {1: 10, 2: 11}
_CAPSULE_PREFIX = b"knnkit.block.v"


def is_pointer(function: object) -> bool:
    """Tell a native function from one that numba is to compile."""
    foreign = _is_cffi(function) or _is_capsule(function)
    return foreign or hasattr(function, "argtypes") or hasattr(function, "address")


def _is_cffi(function: object) -> bool:
    return type(function).__module__ == "_cffi_backend"


def abi_of(function: object, stated: int) -> int:
    """Return the version of the ABI that a function follows. A capsule's name may say."""
    name = _capsule_name(function) if _is_capsule(function) else None
    is_named = name and name.startswith(_CAPSULE_PREFIX)
    abi = int(name.removeprefix(_CAPSULE_PREFIX)) if name and is_named else stated
    for version in (stated, abi):
        if version not in _ARGUMENTS:
            raise ValueError(f"the function is for block ABI {version}; this knnkit has 1 and 2")
    return abi


def address_of(function: Any, abi: int) -> int:
    """Return where a function is, unless it is known not to follow this version of the ABI."""
    if _is_capsule(function):
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name = _capsule_name(function)
        return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(function, name))
    if _is_cffi(function):
        import cffi

        ffi = cffi.FFI()
        address = int(ffi.cast("uintptr_t", function))
        arguments = getattr(ffi.typeof(function), "args", None)
    else:
        function = getattr(function, "ctypes", function)
        address, arguments = ctypes.cast(function, ctypes.c_void_p).value or 0, function.argtypes
    if arguments is not None and len(arguments) != _ARGUMENTS[abi]:
        raise TypeError(
            f"the function takes {len(arguments)} arguments, and one of block ABI {abi} takes "
            f"{_ARGUMENTS[abi]}; for a function of two rows, use numba.njit"
        )
    return address


def _is_capsule(function: object) -> bool:
    return type(function).__name__ == "PyCapsule"


def _capsule_name(capsule: object) -> bytes | None:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    name: bytes | None = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return name
