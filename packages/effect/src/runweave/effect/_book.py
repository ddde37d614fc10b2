"""An execution's ledger while its lease is held: each change is folded and gathered at once."""

from runweave.core import Execution, JsonObject, Log

from ._ledger import EffectRecord, Ledger


class Book(Ledger):
    def __init__(self, execution: Execution, log: Log) -> None:
        super().__init__(execution.id)
        self.execution = execution
        self.busy: set[int] = set()
        """The effects that a task of this process is working on."""
        self._log = log

    @classmethod
    async def of(cls, execution: Execution) -> "Book":
        book: Book | None = execution.shared.get(cls)
        if book is None:
            log, entries = await execution.log(f"effects:{execution.id}", kind="effects")
            if (book := execution.shared.get(cls)) is None:  # unless another task was faster
                book = cls(execution, log)
                book.load(entries)
                execution.shared[cls] = book  # only now: half a book would repeat the other half
                for record in list(book.started.values()):
                    book.suspect(record)
        return book

    def write(self, entry: JsonObject) -> None:
        self.apply(entry)
        self._log.append(entry)
        self._log.status = self.status

    def suspect(self, record: EffectRecord, note: str | None = None) -> None:
        """Mark a started effect as having no owner, so that the inbox lists it at once."""
        if record.state == "started" and not record.doubted and not record.resumable:
            self.write({"t": "doubted", "n": record.number, "note": note})

    async def reply(self, item_id: str, *, refresh: bool = True) -> JsonObject | None:
        """Give the answer or settlement for an inbox item, if there is one."""
        self.hear(self.execution.control)
        if refresh and item_id not in self.replies:
            await self.execution.refresh()
            self.hear(self.execution.control)
        return self.replies.get(item_id)
