"""Standing in for a library's function, in a way that the program cannot trip over."""

from copy import deepcopy
from functools import update_wrapper
from inspect import getattr_static
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import Any

from wrapt import BoundFunctionWrapper, FunctionWrapper, wrap_object

from turnstream.client.hooking import Wrapped


class _Method(BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._self_instance is None:
            return self._self_parent.__reduce_ex__(protocol)
        return getattr, (self._self_instance, self.__name__)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        if self._self_instance is None:
            return self
        return getattr(deepcopy(self._self_instance, memo), self.__name__)


class _Function(FunctionWrapper):  # type: ignore[type-arg]
    """wrapt's own cannot be pickled or copied, as `pool.map(os.system, commands)` needs."""

    __bound_function_wrapper__ = _Method

    def __init__(self, function: Any, wrapper: Wrapped, home: str) -> None:
        super().__init__(function, wrapper)
        self._self_home = home

    def __reduce_ex__(self, protocol: Any) -> Any:
        return resolve_name, (self._self_home,)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self


def method_of(owner: type, name: str) -> Wrapped:
    """As a function that takes the instance first, even if a patch that takes none is in its place."""
    found: Wrapped = getattr_static(owner, name)
    if type(found) is FunctionType:
        return found
    bind = getattr(type(found), "__get__", None)

    def call(instance: object, /, *args: Any, **kwargs: Any) -> Any:
        return (bind(found, instance, type(instance)) if bind else found)(*args, **kwargs)

    return call


def stand_in(owner: ModuleType | type, name: str, function: Wrapped) -> Wrapped:
    """For a plain function or method on every call's path, where `wrap` would make an object each time."""
    setattr(owner, name, update_wrapper(function, getattr(owner, name)))
    return function


def wrap(owner: ModuleType | type, name: str, wrapper: Wrapped) -> Any:
    """Gives the stand-in."""
    within = f"{owner.__module__}:{owner.__qualname__}." if isinstance(owner, type) else f"{owner.__name__}:"
    return wrap_object(owner, name, _Function, (wrapper, within + name))
