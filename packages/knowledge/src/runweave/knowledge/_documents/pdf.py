"""Reads a PDF's text, page by page."""

import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from .._errors import DocumentError, library
from .._values import Block

_PDFIUM = threading.Lock()  # the library may be used by one thread at a time


def read_pdf(path: Path) -> Iterator[Block]:
    pdfium = library("pypdfium2", "documents")
    blocks, scanned = list[Block](), list[int]()
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(path)) as document:
            for index in range(len(document)):
                with closing(document[index]) as page:
                    # U+FFFE stands for a hyphen that only breaks a word across lines.
                    text = page.get_textpage().get_text_range().replace("\ufffe", "")
                    blocks.append(Block(text.replace("\r\n", "\n"), page=index + 1))
                    images = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])
                    if not text.strip() and any(images):
                        scanned.append(index + 1)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise DocumentError("it is encrypted. Save a copy without the password.") from None
        raise DocumentError("it is damaged, or is not a PDF. Export it again.") from None
    yield from blocks
    if not any(block.text.strip() for block in blocks):
        raise DocumentError("it has no text, so it may be scanned. Run OCR on it.")
    if scanned:
        pages = ", ".join(map(str, scanned[:10])) + (" and more" if scanned[10:] else "")
        raise DocumentError(f"these pages are scanned, and have no text: {pages}. Run OCR on it.")
