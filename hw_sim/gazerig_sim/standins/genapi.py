"""The GenApi half of the stand-in PySpin: node maps and their typed pointers."""

from collections.abc import Callable
from typing import Any, ClassVar

_NO_ACCESS, _LOGICAL_ERROR = -2006, -2005


class SpinnakerException(Exception):
    def __init__(self, text: str, code: int) -> None:
        super().__init__(f"Spinnaker: {text} [{code}]")


class INodeMap:
    def __init__(self, owner: object, call: Callable[..., Any]) -> None:
        self._owner = owner  # A node keeps its camera alive, and so blocks `ReleaseInstance`.
        self._call = call

    def GetNode(self, name: str) -> "INode | None":
        return INode(self, name) if self._call("get", name) else None


class INode:
    def __init__(self, node_map: INodeMap, name: str) -> None:
        self._map = node_map
        self._name = name

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = self._map._call("get", self._name)
        return state


class _Pointer:
    """Like a C++ smart pointer, it is null if the node is missing or of another type."""

    _kind: ClassVar[str]

    def __init__(self, node: INode | None) -> None:
        self._node = node if node and node._state()["kind"] == self._kind else None

    def _state(self) -> dict[str, Any]:
        return self._node._state() if self._node else {"available": False, "writable": False}

    def _pointee(self) -> INode:
        if self._node is None:
            raise SpinnakerException(
                "GenICam::LogicalErrorException= NULL pointer dereferenced", _LOGICAL_ERROR
            )
        return self._node

    def _read(self, key: str) -> Any:
        state = self._pointee()._state()
        if not state["available"]:
            raise SpinnakerException("GenICam::AccessException= Node is not readable", _NO_ACCESS)
        return state[key]

    def _write(self, value: object) -> None:
        self._pointee()._map._call("set", self._pointee()._name, value)


class _Value(_Pointer):
    _types: ClassVar[tuple[type, ...]]

    def GetValue(self) -> Any:
        return self._read("value")

    def SetValue(self, value: object) -> None:
        if type(value) not in self._types:
            raise TypeError(
                f"Wrong number or type of arguments for overloaded function 'C{self._kind}Ptr_SetValue'"
            )
        self._write(value)


class CBooleanPtr(_Value):
    _kind, _types = "Boolean", (bool,)


class CStringPtr(_Value):
    _kind, _types = "String", (str,)


class _Number(_Value):
    def GetMin(self) -> Any:
        return self._read("min")

    def GetMax(self) -> Any:
        return self._read("max")


class CFloatPtr(_Number):
    _kind, _types = "Float", (float, int)


class CIntegerPtr(_Number):
    _kind, _types = "Integer", (int,)

    def GetInc(self) -> int:
        return int(self._read("step"))


class CCommandPtr(_Pointer):
    _kind = "Command"

    def Execute(self) -> None:
        self._write(None)


class IEnumEntry:
    def __init__(self, symbol: str, value: int) -> None:
        self._symbol = symbol
        self._value = value

    def GetSymbolic(self) -> str:
        return self._symbol

    def GetValue(self) -> int:
        return self._value

    def _state(self) -> dict[str, Any]:
        return {"available": True, "writable": False}


class CEnumerationPtr(_Pointer):
    _kind = "Enumeration"

    def GetEntryByName(self, symbol: str) -> IEnumEntry | None:
        entries = self._read("entries")
        return IEnumEntry(symbol, entries.index(symbol)) if symbol in entries else None

    def GetCurrentEntry(self) -> IEnumEntry | None:
        return self.GetEntryByName(self._read("value"))

    def SetIntValue(self, value: int) -> None:
        self._write(self._read("entries")[value])


def IsAvailable(node: INode | _Pointer | IEnumEntry | None) -> bool:
    return node is not None and bool(node._state()["available"])


IsReadable = IsAvailable


def IsWritable(node: INode | _Pointer | IEnumEntry | None) -> bool:
    return node is not None and bool(node._state()["writable"])
