"""A worker's copies of the script's functions, classes and variables.

The pool describes each object in a record, and names it by a token. An object is built when it is
first needed, and from then on changed in place where it can be, so that it keeps its identity.
"""

from __future__ import annotations

import sys
from _thread import RLock
from io import BytesIO
from types import FunctionType, ModuleType

from .._pickling.generators import branch
from .._pickling.members import ABSENT, fingerprint, kind_of, members_of, set_member
from .._pickling.reducers import Reducers
from .._transport.codec import loads
from .record import CACHE_GENERATION, MAIN, failure_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from pickle import Unpickler
    from typing import Any

    from .record import Member, Record
else:
    from _pickle import Unpickler

_WORTH_FREEING = 1 << 16


class CannotCross(Exception):
    """Its text says why an object could not be given to this worker."""


class _Circular(Exception):
    """An object is needed for its own construction."""


class _Unavailable:
    """Stands in for a class attribute that could not cross."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, *_: object) -> None:
        raise NameError(f"{self._name} could not cross to this worker", name=self._name)


class Store:
    def __init__(self) -> None:
        self.reducers = Reducers()
        self.has_main = False
        self.pending: list[bytes] = []
        self.pinned: set[tuple[int, Any]] = set()  # What the initializer assigned.
        self.unavailable: dict[str, str] = {}  # By a variable's name, why it is missing.
        self.top_level: dict[str, Any] = {}  # The script's globals, as its top level left them.
        self.set_up_names: set[str] = set()
        self.objects: dict[int, Any] = {}
        self._lock = RLock()
        self._records: dict[int, Record] = {}
        self._copy_numbers: dict[int, int] = {}
        self._members: dict[int, dict[Any, Member]] = {}  # As last applied.
        self._bound: dict[tuple[int, str], int] = {}  # The id of what each global was last given.
        self._own: set[int] = set()  # Ids of the top level's objects that stand for a token.
        self._building: set[int] = set()
        self._retries: list[Callable[[], object]] = []
        self._code_by_token: MutableMapping[int, Any] = {}

    def clear(self) -> None:
        """At exit, so that files which only the store holds are closed."""
        vars(self).update(vars(Store()))

    def apply_pending(self) -> None:
        """A frame stays listed while it is applied, so that other threads wait for it."""
        with self._lock:
            if type(self._code_by_token) is dict:
                import weakref

                self.reducers.parent_tokens = weakref.WeakKeyDictionary()
                self._code_by_token = weakref.WeakValueDictionary()
            while self.pending:
                try:
                    self._apply(*loads(self.pending[0]))
                finally:
                    del self.pending[0]

    def _apply(
        self,
        dropped: list[int],
        records: list[Record],
        copy_numbers: dict[int, int],
        variables: list[tuple[int, str, Member, bool, bool]],
    ) -> None:
        for token in dropped:
            self._drop(token)
        self._records.update((record.token, record) for record in records)
        self._copy_numbers.update(copy_numbers)
        for record in [record for record in records if record.token in self.objects]:
            try:
                self._fill(record, self.objects[record.token])
            except Exception as error:
                self._unbind_everywhere(record.token, _reason(error))
        for scope, name, member, unless_assigned, may_keep_own in variables:
            try:
                module = self.get(scope)
            except CannotCross:
                continue  # Each task that needs the namespace meets this again.
            names = vars(module)
            own = self.top_level.get(name, ABSENT) if scope == MAIN else ABSENT
            last_sent = self._bound.get((scope, name), id(own))
            if not (unless_assigned and id(names.get(name, ABSENT)) != last_sent):
                self._set(scope, module, name, member, may_keep_own)
                self._bound[scope, name] = id(names.get(name, ABSENT))
        self._retry()

    def _drop(self, token: int) -> None:
        record = self._records.get(token)
        if record and len(record.contents or record.make or b"") >= _WORTH_FREEING:
            self._unbind_everywhere(token, None)
        tables: list[dict[int, Any]]
        tables = [self._records, self.objects, self._members, self._copy_numbers]
        for table in tables:
            table.pop(token, None)
        if record and record.kind == "namespace":
            self._bound = {key: value for key, value in self._bound.items() if key[0] != token}

    def _unbind_everywhere(self, token: int, reason: str | None) -> None:
        """Take an object out of every namespace that has it."""
        obj = self.objects.pop(token, ABSENT)
        for module in self._namespaces().values():
            for name in [name for name, value in vars(module).items() if value is obj]:
                if module is sys.modules["__main__"] and (MAIN, name) in self.pinned:
                    continue
                del vars(module)[name]
                if self.top_level.get(name) is obj:
                    del self.top_level[name]
                if reason:
                    self.unavailable[name] = reason

    def _namespaces(self) -> dict[int, ModuleType]:
        modules = {t: obj for t, obj in self.objects.items() if type(obj) is ModuleType}
        return {t: module for t, module in modules.items() if self._records[t].kind == "namespace"}

    def owners(self) -> dict[int, Any]:
        """The namespaces and classes whose names follow the parent's, by token."""
        classes = {
            token: obj for token, obj in self._code_by_token.items() if isinstance(obj, type)
        }
        return {**self._namespaces(), **classes}

    def get(self, token: int) -> Any:
        with self._lock:
            if (obj := self.objects.get(token, ABSENT)) is ABSENT:
                if token in self._building:
                    raise _Circular
                obj = self._build(self._records[token])
            return obj

    def get_whole(self, token: int) -> Any:
        """As `get`, and also sets the parts that had to wait for other objects."""
        with self._lock:
            obj = self.get(token)
            if self._retries and not self._building:
                self._retry()
            return obj

    def later(self, step: Callable[[], object]) -> None:
        """Run a step once the objects that are being built now exist."""
        self._retries.append(step)

    def _retry(self) -> None:
        """Parts that failed may have needed an object or a global that came after them."""
        while self._retries:
            self._retries.pop(0)()

    def _build(self, record: Record) -> Any:
        own = self._own_object(record)
        try:
            return self._build_from(record, own)
        except (CannotCross, _Circular):
            raise
        except Exception:
            if own is ABSENT or record.members is not None:
                raise
            # Some values can be pickled but not unpickled.
            self.objects[record.token] = own
            return own

    def _build_from(self, record: Record, own: Any) -> Any:
        token = record.token
        self._building.add(token)
        try:
            obj = self._code_by_token.get(token, ABSENT)
            up_to_date = obj is ABSENT and own is not ABSENT and self._is_unchanged(record, own)
            if obj is ABSENT and own is not ABSENT and (up_to_date or record.prefer_own):
                obj = own
                self._own.add(id(own))
            elif obj is ABSENT:
                obj = self._make(record)
        finally:
            self._building.remove(token)
        self.objects[token] = obj
        if record.members is not None and (type(obj) is FunctionType or isinstance(obj, type)):
            self.reducers.parent_tokens[obj], self._code_by_token[token] = token, obj
        try:
            if not up_to_date:
                self._fill(record, obj)
        except _Circular:
            self.later(lambda: self._fill(record, obj))
        except BaseException:
            del self.objects[token]
            self._members.pop(token, None)
            self._own.discard(id(obj))
            raise
        return obj

    def _make(self, record: Record) -> Any:
        if record.make is None:
            raise CannotCross(record.error)
        make, *args = self.load(record.make)
        obj = make(*args)
        if copy := self._copy_numbers.get(record.token):
            branch(obj, copy)
        return obj

    def _own_object(self, record: Record) -> Any:
        """What this worker's top level has left in the same place, if it is of the same kind."""
        if record.path is None:
            return ABSENT
        self.get(record.path[0])
        own: Any = self.top_level
        try:
            for key in record.path[1:]:
                own = members_of(own)[key]
        except (KeyError, TypeError):
            return ABSENT
        return own if kind_of(own) == record.kind and id(own) not in self._own else ABSENT

    def _is_unchanged(self, record: Record, own: Any) -> bool:
        if record.digest is None or record.digest_tokens is None:
            return record.digest is not None and fingerprint(own, None) == record.digest
        if record.prefer_own:
            self.objects[record.token] = own  # Its parts may lead back to it.
        try:
            tokens = {id(self.get(token)): token for token in record.digest_tokens}
        except _Circular:
            return False
        finally:
            self.objects.pop(record.token, None)
        return fingerprint(own, lambda part: tokens.get(id(part))) == record.digest

    def load(self, data: bytes) -> Any:
        return _Unpickler(BytesIO(data)).load()

    def _fill(self, record: Record, obj: Any) -> None:
        if record.contents is not None:
            self._members.pop(record.token, None)
            contents = self.load(record.contents)
            target = obj if type(obj) in (dict, list, set) else vars(obj)
            target.clear()
            (target.extend if type(obj) is list else target.update)(contents)
        elif record.members is not None:
            # A container that has not been sent in parts before has only parts to replace.
            stale = members_of(obj) if record.kind in ("dict", "list") else {}
            old = self._members.get(record.token) or dict.fromkeys(stale)
            self._members[record.token] = new = record.members
            for key, member in new.items():
                if key not in old or not _is_same(member, old[key]):
                    self._set(record.token, obj, key, member)
            for key in old.keys() - new.keys():
                self._set(record.token, obj, key, None)
            if type(obj) is FunctionType and {"registry", "dispatch", "_clear_cache"} <= new.keys():
                _forget_dispatches(obj)
        elif record.error and record.path is None:
            raise CannotCross(record.error)

    def _set(
        self,
        owner: int,
        obj: Any,
        key: Any,
        member: Member,
        may_keep_own: bool = False,
        retry: bool = True,
    ) -> None:
        if (owner, key) in self.pinned:
            return
        if key == CACHE_GENERATION:
            if member != (0,):
                obj.cache_clear()
            return
        named = isinstance(obj, type | ModuleType)
        try:
            value = ABSENT if member is None else member[0] if type(member) is tuple else None
            if type(member) is int:
                value = self.get(member)
        except Exception as error:
            if not named:
                raise
            if may_keep_own and key in vars(obj):
                return
            name = key if type(obj) is ModuleType else f"{obj.__qualname__}.{key}"
            self.unavailable[name] = _reason(error)
            value = ABSENT if type(obj) is ModuleType else _Unavailable(name)
            if retry:
                self.later(lambda: self._set(owner, obj, key, member, retry=False))
        else:
            self.unavailable.pop(key, None)
        set_member(obj, key, value)


def _forget_dispatches(fn: Any) -> None:
    """A `singledispatch` function caches its choices, and the parent may have registered more."""
    for part in members_of(members_of(fn)["dispatch"]).values():
        if kind_of(part) == "WeakKeyDictionary":
            part.clear()


def _is_same(one: Member, other: Member) -> bool:
    """`==` alone would take 1 for 1.0 or True."""
    return one == other and (type(one) is not tuple or repr(one) == repr(other))


def _reason(error: BaseException) -> str:
    if isinstance(error, NameError) and error.name in store.unavailable:
        return f"it needs {error.name}, which cannot: {store.unavailable[error.name]}"
    return str(error) if type(error) is CannotCross else failure_text(error)


store = Store()


class _Unpickler(Unpickler):
    def persistent_load(self, token: int) -> Any:
        return store.get(token) if token > 0 else vars(store.get(-token))


def copy_of(token: int) -> Any:
    """What a task's pickle calls to get one of the script's functions or classes."""
    return store.get_whole(token)
