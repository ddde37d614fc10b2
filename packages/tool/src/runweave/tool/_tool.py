"""`Tool`: checks a call against the grant and the schema, then runs its handler as an effect.

An exception from the handler has one of three outcomes:

    finished    a `ToolError`, stored and replayed
    abandoned   nothing is in doubt, and calling again makes a new attempt
    in doubt    a write may have happened, so the effect stays started
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Generic, Self, TypeVar, Unpack

from runweave.core import (
    Capability,
    DeadlineExceeded,
    InvalidInput,
    JsonObject,
    Run,
    RunweaveError,
    Usage,
    Waiting,
)
from runweave.core.extend import HARMLESS, EffectId, copy_json, dump_json, exit_as_error
from runweave.effect import (
    EffectAbandoned,
    EffectCall,
    EffectFailed,
    EffectRequest,
    OutcomeUnknown,
    perform,
    request_approval,
)
from runweave.effect.extend import note_lost_output, remember_source

from ._arguments import Arguments, Editor, read_arguments
from ._context import ToolContext
from ._errors import RUN_ENDING, InvalidArguments, InvalidOutput, ToolError
from ._media import find_media
from ._mismatch import SchemaMismatch
from ._options import ToolOptions, check_options
from ._output import CallResult, ToolOutput
from ._schemas import Schemas
from ._shape import Signature, Validator
from ._state import StateParameters
from ._thread import start_thread

R_co = TypeVar("R_co", covariant=True)

_ONE_CALL = Usage(tool_calls=1)
_CONTAINERS = (dict, list)
_EXIT_AS_ERROR = exit_as_error()
_TERMS = frozenset({"key", "scope", "approval_expires"})
_UNREPEATABLE = frozenset({"non_idempotent_write", "destructive"})


class Tool(Generic[R_co]):
    """Something that a model may ask to use. A run uses it only through `run`.

    `@tool` makes one from a function. Calling `Tool(...)` makes one from JSON Schemas and an async
    `handler(arguments, context)`, which returns JSON or a `ToolOutput`.
    """

    name: str
    description: str
    capability: Capability
    input_schema: JsonObject
    output_schema: JsonObject | None
    concurrent: bool
    function: Callable[..., Any]
    """The bare function or handler, for unit tests. It skips grant, approval, charge and record."""
    _refusal: str | None = None  # why it cannot be used as it is

    def __init__(
        self: "Tool[Any]",
        name: str,
        handler: Callable[[JsonObject, ToolContext], Awaitable[Any]],
        *,
        input_schema: Mapping[str, Any],
        output_schema: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        self._define(name, handler, Schemas(name, input_schema, output_schema), options)

    def _define(
        self, name: str, function: Callable[..., Any], shape: Validator, options: ToolOptions
    ) -> None:
        check_options(name, options)
        self.name, self.function, self._shape, self._options = name, function, shape, options
        self.description = options["description"]
        self.input_schema, self.output_schema = shape.input_schema, shape.output_schema
        self.capability = Capability(
            name,
            id=options.get("id", ""),
            version=str(options.get("version", "1")),
            effect=(effect := options.get("effect", "unknown")),
            risk=options.get("risk", "low"),
            input_schema=shape.input_schema,
            output_schema=shape.output_schema,
            metadata=options.get("metadata", {}),
        )
        self._harmless = effect in HARMLESS
        self.concurrent = options.get("concurrent", self._harmless and "key" not in options)
        self._approval = options.get("approval", effect == "destructive")
        self._has_terms = bool(self._approval or options.keys() & _TERMS)
        self._max_input = options.get("max_input_bytes", 1 << 20)
        self._max_output = options.get("max_output_bytes", 8 << 20)
        self._signature = shape if isinstance(shape, Signature) else None
        self._blocks = self._signature is not None and not inspect.iscoroutinefunction(function)
        self._states = self._signature.states if self._signature else StateParameters(name)
        self._bound: dict[str, Any] = {}
        self._takes_context = self._signature is None or bool(self._signature.contexts)
        if self._takes_context:  # so a run can wait inside it
            remember_source(function)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.capability.effect})>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and its state is shared by reference

    @property
    def _definition(self) -> list[Any]:
        """Its name, description and schema as written, by which a replay notices a change."""
        return [self.name, self.description, self.input_schema]

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        """The capabilities that a run needs to use it. This lets you put a tool in a grant."""
        return (self.capability,)

    def bind(self, **states: object) -> Self:
        """Return a copy with values for its `State` parameters. The tool never closes them."""
        if unknown := states.keys() - self._states.wanted.keys():
            raise InvalidInput(f"The tool {self.name!r} has no State parameter {min(unknown)!r}.")
        bound = copy(self)
        bound._bound = self._bound | states
        return bound

    @property
    def _needs_state(self) -> bool:
        """Whether `check_state` has anything to check."""
        is_own = type(self).check_state is not Tool.check_state
        return is_own or self._refusal is not None or bool(self._states.wanted)

    def check_state(self, run: Run) -> None:
        """Raise `InvalidInput` if one of its `State` parameters would have no value in this run."""
        if self._refusal is not None:
            raise InvalidInput(self._refusal)
        if self._states.wanted:
            self._states.values(self.function, run, self._bound)

    async def run(
        self,
        args: Mapping[str, Any] | None = None,
        *,
        run: Run,
        key: str | None = None,
        name: str | None = None,
        defer: bool = False,
        keep_errors: bool = False,
    ) -> CallResult[R_co]:
        """Check the grant and arguments, get any approval, charge one call, and run it once.

        After a restart the call is recognised by `key`, by `name` (its place below the run's
        address), or with neither by its arguments. It then returns the stored result, or raises the
        stored `ToolError`. An error marked `safe` is tried again instead, unless `keep_errors` or
        the program had gone on from it. `defer` is that of `runweave.effect.perform`.

        Raises `ToolError`, `ApprovalDenied`, or one of `RUN_ENDING`, such as `Waiting`.
        """
        try:
            request = self._request(args, run, key, name)
            states = (
                self._states.values(self.function, run, self._bound) if self._states.wanted else {}
            )
            done = await perform(
                run,
                request,
                partial(self._attempt, run, states, keep_errors),
                charge=_ONE_CALL,
                reconciler=self._options.get("reconciler"),
                validate=self._parse_resolution,
                defer=defer,
            )
        except RunweaveError as error:
            settled = type(error) is RunweaveError and error.kind == "execution"  # by a person
            failure = ToolError(error.message) if settled else error
            if (outer := EffectCall.current()) is not None:
                outer._inner_errors.append(failure)
            raise failure from error.__cause__
        result: CallResult[R_co] = CallResult.from_json(done.output)
        result.effect_id, result.replayed, result._load = done.id, done.replayed, self._load
        if result.lost:
            result._load = partial(self._load_lost, run, done.id)
        if not (done.replayed or request.approval) and request.key is None:
            result._recorded_at = run.id, name
        return result

    async def request_approval(
        self, args: Mapping[str, Any], *, run: Run, key: str | None = None, name: str | None = None
    ) -> None:
        """Request any approval that `run` will need for this call, without running the tool.

        Raises `Waiting` while it is unanswered, so that a person can see several at once.
        """
        await request_approval(run, self._request(args, run, key, name))

    def _check_unambiguous(self, args: Mapping[str, Any], *, run: Run | None = None) -> None:
        """Raise `InvalidArguments` if JSON leaves open which member of a union it means.

        `run` would take the first that fits, so check what a model or a client wrote. Given
        the `run`, no validator sees arguments that its grant would refuse.
        """
        if self._shape.has_unions:
            if run is not None:
                run.grant.require(self.capability)
            self._arguments(args, guess=False)

    def _arguments(self, args: Mapping[str, Any] | None, *, guess: bool) -> Arguments:
        if self._refusal is not None:
            raise InvalidInput(self._refusal)
        try:
            return read_arguments(self._shape, args, self._max_input, guess=guess)
        except SchemaMismatch as mismatch:
            message, feedback = (
                f"The arguments for {self.name!r} are invalid ({why}). Correct them and call it "
                "again."
                for why in (str(mismatch), mismatch.feedback)
            )
        error = InvalidArguments(message)
        error.feedback = feedback
        raise error

    def _request(
        self, args: Mapping[str, Any] | None, run: Run, key: str | None, name: str | None
    ) -> EffectRequest:
        run.grant.require(self.capability)
        arguments = self._arguments(args, guess=True)
        request = EffectRequest(self.capability, arguments.given)
        request.name, request.key, request.arguments = name, key, arguments
        request.result_schema, request.code = self.output_schema, self.function
        if self._has_terms:
            self._add_terms(request, arguments.values)
        if self._has_terms or run.store is not None:  # where earlier code may have asked a person
            signature = self._signature if request.approval else None
            schema = signature.edit_schema if signature else self.input_schema
            request.editor = Editor(schema, args or {}, self._request, run, key, name)
        return request

    def _add_terms(self, request: EffectRequest, values: dict[str, Any]) -> None:
        """Apply the tool's rules for its approval and its key."""
        options = self._options
        try:
            approval = self._approval(values) if callable(self._approval) else self._approval
            if request.key is None and "key" in options:
                request.key, request.key_from_input = _as_key(options["key"](values)), True
        except (Exception, SystemExit) as error:
            message = f"{self.name!r} did not run: its key or approval rule failed."
            raise ToolError(message, retry="safe") from error
        request.approval, request.approval_expires = bool(approval), options.get("approval_expires")
        request.scope = options.get("scope", "execution")

    async def _attempt(
        self, run: Run, states: dict[str, Any], keep_errors: bool, call: EffectCall
    ) -> JsonObject:
        arguments = call.request.arguments  # with any edit by whoever approved them
        assert isinstance(arguments, Arguments)
        values = arguments.values | states if states else arguments.values
        try:
            if (timeout := self._options.get("timeout")) is not None:
                output = await self._enter_timed(run, values, call, timeout)
            elif self._takes_context or self._blocks:
                output = await self._enter(run, values, call)
            else:
                with _EXIT_AS_ERROR:
                    output = await self.function(**values)
        except Exception as error:
            ending = self._classify_error(error, keep_errors, call._is_inner(error))
            if ending is error:
                raise
            raise ending from error
        try:
            return self._dump_output(output)
        except InvalidOutput as error:  # the write was made, so its key stays taken
            raise EffectFailed(error, frees_key=self._harmless) from None

    async def _enter_timed(
        self, run: Run, values: dict[str, Any], call: EffectCall, timeout: float
    ) -> Any:
        whole, timed = call.cancellation, copy(call)
        timed.cancellation = whole.child(timeout=timeout)
        try:
            with timed.cancellation.guard():
                return await self._enter(run, values, call, timed)
        except DeadlineExceeded:
            if whole.cancelled or not timed.cancellation.cancelled:
                raise
            if self._harmless:  # nothing is lost if its thread ends unobserved
                call.hold_until(ended := asyncio.get_running_loop().create_future())
                ended.set_result(None)
            raise OutcomeUnknown(f"{self.name!r} did not end within {timeout:g} s.") from None

    def _enter(
        self, run: Run, values: dict[str, Any], call: EffectCall, shown: EffectCall | None = None
    ) -> Awaitable[Any]:
        if self._takes_context:
            return self._enter_child(run, values, call, shown or call)
        return self._invoke(call, (), values)

    async def _enter_child(
        self, run: Run, values: dict[str, Any], call: EffectCall, shown: EffectCall
    ) -> Any:
        name = call.path.removeprefix(run.below(""))
        async with run.child(name, grant=run.grant, quiet=True, at=call.path) as inner:
            context = ToolContext(shown, inner)
            if self._signature is None:
                return await self._invoke(call, (values, context), {})
            values = values | dict.fromkeys(self._signature.contexts, context)
            return await self._invoke(call, (), values)

    async def _invoke(self, call: EffectCall, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        with _EXIT_AS_ERROR:
            if not self._blocks:
                return await self.function(*args, **named)
            call.hold_until(ended := start_thread(partial(self.function, *args, **named)))
            output = (await asyncio.shield(ended))()
            return await output if inspect.isawaitable(output) else output

    def _classify_error(self, error: Exception, keep_errors: bool, inner: bool) -> Exception:
        """Return the exception to raise for a handler's error. See the module's docstring."""
        if isinstance(error, RUN_ENDING):
            return EffectAbandoned(error) if self._harmless or isinstance(error, Waiting) else error
        if isinstance(error, OutcomeUnknown) and not self._harmless:
            return error
        if inner and isinstance(error, ToolError) and not self._harmless:
            message = f"{self.name!r} may have acted before a call of its own failed: {error}"
            if self.capability.effect in _UNREPEATABLE:
                return OutcomeUnknown(message)
            return EffectFailed(ToolError(message), frees_key=False)
        failure = deliberate = self._as_tool_error(error)
        if failure is None:
            message = f"{self.name!r} failed with an unexpected error."
            if not self._harmless:
                message += " Its action may have happened."
            if self.capability.effect in _UNREPEATABLE:
                return OutcomeUnknown(message)
            failure = ToolError(message)
        if failure is not error:
            failure.__cause__ = error
        if failure.retry == "safe" and not keep_errors:
            return failure
        refused = deliberate is not None and not isinstance(failure, InvalidOutput)
        return EffectFailed(failure, frees_key=self._harmless or refused)

    def _as_tool_error(self, error: Exception) -> ToolError | None:
        if isinstance(error, ToolError):
            return error
        if isinstance(error, OutcomeUnknown):
            return ToolError(error.message)
        with suppress(Exception, SystemExit):
            if isinstance(mapped := self._options["errors"](error), ToolError):
                return mapped
        return None

    def _dump_output(self, output: Any) -> JsonObject:
        limit = self._max_output
        stored: JsonObject
        try:
            if not isinstance(output, ToolOutput):
                value, stored = output, self._shape.dump(output)
                if len(stored) == 1 and _surely_fits(stored["data"], limit):
                    return stored
            else:
                value, stored = output.data, output.to_json()
                if not output.is_error and (value is not None or self.output_schema):
                    stored |= self._shape.dump(value)
            if isinstance(data := stored["data"], _CONTAINERS):
                if media := find_media(value, data):
                    stored["media"] = media
                if self._signature and (members := self._signature.members_in(value, data)):
                    stored["members"] = members
            copied: JsonObject = copy_json(stored, "it")
            counted = copied
            if "note" in copied:
                counted = {key: part for key, part in copied.items() if key != "note"}
            if len(dump_json(counted).encode()) <= limit:
                return copied
            problem = f"it is larger than {limit:,} bytes"
        except SchemaMismatch as mismatch:
            problem = str(mismatch)
        except InvalidInput as error:
            problem = error.message.partition(". ")[0].removesuffix(".")
        except TypeError:
            problem = "it is not JSON"
        raise InvalidOutput(f"{self.name!r} ran, but its output was discarded ({problem}).")

    def _parse_resolution(self, output: Any) -> JsonObject:
        return ToolOutput(lost=True).to_json() if output is None else self._dump_output(output)

    def _load(self, data: Any, note: JsonObject | None) -> Any:
        try:
            return self._shape.load(data, note)
        except SchemaMismatch as mismatch:
            raise InvalidOutput(
                f"The stored output of {self.name!r} cannot be read as its return type "
                f"({mismatch}). Read `data` instead, or change the type."
            ) from None

    def _load_lost(self, run: Run, effect: EffectId, data: Any, note: JsonObject | None) -> None:
        try:
            self._shape.load(data, note)
        except SchemaMismatch:
            note_lost_output(run, effect)
            logging.getLogger("runweave.tool").warning(
                "The output of %r reads as None, which is not of its type: the call was settled as "
                "completed with no output. Check `result.lost` before you take that for a failure.",
                self.name,
            )


def _surely_fits(data: Any, limit: int) -> bool:
    """Say, without encoding it, whether an output is one short text, small number or constant."""
    if type(data) is str:
        return 12 * len(data) + 32 <= limit  # a character takes two escapes at most
    return limit >= 32 and (data is None or (type(data) in (int, bool) and abs(data) < 1 << 64))


def _as_key(given: object) -> str:
    if given is None:  # as text, it would make every such call replay the first
        raise ValueError("The key function gave None.")
    return str(given)
