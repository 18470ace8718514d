"""Native block functions, as ctypes, cffi, capsules and numba's `cfunc` hold them."""

import ctypes
from typing import Any

BLOCK_ABI = 1
_ARGUMENTS = 10
_CAPSULE_PREFIX = b"knnkit.block.v"


def is_pointer(function: Any) -> bool:
    """Tell a native function from one that numba is to compile."""
    foreign = _is_cffi(function) or type(function).__name__ == "PyCapsule"
    return foreign or hasattr(function, "argtypes") or hasattr(function, "address")


def _is_cffi(function: Any) -> bool:
    return type(function).__module__ == "_cffi_backend"


def address_of(function: Any) -> int:
    """Return where a function is, unless it is known not to follow the block ABI."""
    if type(function).__name__ == "PyCapsule":
        return _open_capsule(function)
    if _is_cffi(function):
        import cffi

        ffi = cffi.FFI()
        address = int(ffi.cast("uintptr_t", function))
        arguments = getattr(ffi.typeof(function), "args", None)
    else:
        function = getattr(function, "ctypes", function)
        address, arguments = ctypes.cast(function, ctypes.c_void_p).value or 0, function.argtypes
    if arguments is not None and len(arguments) != _ARGUMENTS:
        raise TypeError(
            f"the function takes {len(arguments)} arguments, and a block function {_ARGUMENTS}; "
            "for a function of two rows, use numba.njit"
        )
    return address


def _open_capsule(capsule: Any) -> int:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    if name and name.startswith(_CAPSULE_PREFIX):
        check_abi(int(name.removeprefix(_CAPSULE_PREFIX)))
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def check_abi(abi: int) -> None:
    """Refuse a function that would be called with the wrong arguments."""
    if abi != BLOCK_ABI:
        raise ValueError(f"the function is for block ABI {abi}; this knnkit has ABI {BLOCK_ABI}")
