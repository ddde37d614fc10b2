"""The words that say which way money went, and the names of the columns that hold them."""

import re
from collections.abc import Collection
from typing import Literal

from ._columns import words

Role = Literal["side", "kind", "flag", "remark", "unrelated", "topic", "detail", "other"]
"""By a column's name: `Dr/Cr`, `Type`, `Refund?`, `Memo`, `Card Type`, `Category`, `City`."""
Meaning = Literal["refund", "incoming", "undone", "spending", "either way", "method", "unknown"]


def plain(text: str) -> str:
    return " ".join(words(text))


def _listed(text: str) -> list[str]:
    return [phrase.strip() for phrase in text.split(",")]


def _phrases(text: str) -> frozenset[str]:
    return frozenset(map(plain, _listed(text)))


_REFUND_WORDS = """refund, refunds, reversal, chargeback, charge back, rebate, credit note,
    credit memo, credit voucher, gutschrift, erstattung, rückerstattung, storno, remboursement,
    reembolso, devolución, rimborso, estorno, terugbetaling, zwrot, återbetalning, возврат,
    money back, 退款, 返金, rückbuchung, återköp, tilbakebetaling, refusjon, hyvitys, palautus,
    vratka, iade, visszatérítés, повернення, 환불"""
_INCOMING_WORDS = """credit, credits, cr, crdt, c, return, returns, deposit, income, in, incoming,
    inflow, inbound, money in, paid in, received, cashback, cash back, haben, h, einnahme, eingang,
    crédit, avoir, recette, abono, ingreso, crédito, accredito, entrata, bij, uznanie, 收入, 入金,
    avere, alacak, insättning, kredit, wpłata"""
_UNDONE_WORDS = "refunded, reversed, returned, credited, reimbursed"
_DEBIT_WORDS = """debit, debits, dr, db, dbit, d, out, outgoing, outflow, outbound, money out,
    paid out, withdrawal, soll, s, af, débito, addebito, uscita, obciążenie, 支出, 出金,
    dare, borç, uttag, debet"""
_PURCHASE_WORDS = """purchase, sale, charge, kauf, achat, compra, acquisto, aankoop, köp, kjøp, køb,
    osto, zakup, nákup, vásárlás, harcama, покупка, 消费, 購入, 구매"""
_SPENDING_WORDS = """expense, spend, spending, sent, paid, invoice, bill, fee, payment, check,
    cheque, pos, atm, standing order, ausgabe, ausgang, lastschrift, belastung, rechnung,
    dépense, facture, cargo, gasto"""

COMING_BACK = _listed(f"{_REFUND_WORDS},{_INCOMING_WORDS},{_UNDONE_WORDS}")
GOING_OUT = [
    word for word in _listed(f"{_PURCHASE_WORDS},{_DEBIT_WORDS}") if len(word.encode()) > 2
]
_MENTIONS = "refunded, returned, reversed, credited, rfnd, return of, credit for, credit from"
REFUND = re.compile(
    rf"(?<![^\W_])(?<!\bno )(?<!\bnot )(?<!\bnon.)"
    rf"(?:{'|'.join(_listed(f'{_REFUND_WORDS},{_MENTIONS}'))})(?![^\W\d_])",
    re.IGNORECASE,
)
"""Finds a mention of money coming back in free text."""
DEBITS, PURCHASES = _phrases(_DEBIT_WORDS), _phrases(_PURCHASE_WORDS)
_REFUNDS, _INCOMING = _phrases(_REFUND_WORDS), _phrases(_INCOMING_WORDS)
_UNDONE, _SPENDING = _phrases(_UNDONE_WORDS), DEBITS | PURCHASES | _phrases(_SPENDING_WORDS)
_METHODS = _phrases("cash, visa, mastercard, amex, paypal, prepaid, credit card, debit card")
_MOSTLY_OUT = _phrases("transfer, xfer, interest, journal")
_EITHER_WAY = _MOSTLY_OUT | _phrases(
    "adjustment, correction, reimbursement, receipt, void, voided, cancellation, repayment"
)

_SIDES = _phrases(
    """dr cr, cr dr, d c, c d, drcr, crdr, debit credit, credit debit, debit or credit,
    credit or debit, cdt dbt, soll haben, s h, af bij, in out, income expense, direction, sign"""
)
_KINDS = _phrases(
    """type, kind, typ, art, tipo, soort, umsatzart, buchungsart, transaktionstyp, sens, rodzaj,
    tyyppi, tapahtumalaji, típus, türü, тип, 类型, 交易类型, 種別, 구분"""
)
_UNRELATED = _phrases("card, method, mode, tender, funding, account, terms, ticket, fare, paid by")
_REMARKS = _phrases("description, details, narrative, memo, note, notes, comment, comments")
_TOPICS = _phrases(
    "category, subcategory, purpose, class, kategorie, catégorie, categoría, categorie, kategori"
)
_BOUGHT = _phrases("expense, expenditure, cost, spend, claim, merchant, supplier, vendor, item")
_DETAILS = _phrases(
    """cardholder, holder, employee, staff, user, person, name, owner, claimant, approver, approved,
    submitted, manager, department, dept, directorate, division, team, service, unit, office, body,
    entity, organisation, organization, company, branch, centre, center, project, client, customer,
    fund, budget, city, town, state, country, region, area, location, site, address, postcode, zip,
    currency, ccy, vat, tax, rate, quantity, qty, units, item, product, id, ref, reference, number,
    invoice, receipt, order, billable, reimbursable, mcc, gl, date, time, day, week, month, quarter,
    year, period, balance, abteilung, kostenstelle, mitarbeiter, projekt, währung, mwst, menge,
    projet, devise, tva, departamento, empleado, proyecto, moneda, iva, valuta, afdeling, btw"""
)
_PURPOSES = _phrases(
    """travel, meal, meals, food, lunch, dinner, groceries, hotel, hotels, lodging, accommodation,
    taxi, train, rail, flight, flights, airfare, transport, fuel, mileage, parking, office, phone,
    stationery, equipment, hardware, software, subscription, subscriptions, rent, utilities,
    supplies, postage, training, marketing, entertainment, insurance, services, goods, business,
    personal, online, contactless, card, pending, posted, cleared, settled, completed, approved"""
)


def _has(text: str, phrases: Collection[str]) -> bool:
    """Say whether a text is one of some phrases, or holds one that is not a mere abbreviation."""
    return text in phrases or any(f" {p} " in f" {text} " for p in phrases if len(p) > 2)


def role_of(column: str) -> Role:
    name = plain(column)
    if _has(name, _SIDES):
        return "side"
    if name.removeprefix("is ") in {*_REFUNDS, *_UNDONE, "credit", "return"}:
        return "flag"
    if _has(name, _KINDS):
        return "unrelated" if _has(name, _UNRELATED) else "kind"
    if _has(name, _UNRELATED):
        return "unrelated"
    if name in _REMARKS:
        return "remark"
    return "topic" if _has(name, _TOPICS) else "detail" if _has(name, _DETAILS) else "other"


def names_purposes(column: str, cells: Collection[str]) -> bool:
    """Say whether a column of types says what was bought, as `Expense Type` or `Meals` do."""
    purposes = sum(_has(plain(cell), _PURPOSES) for cell in cells)
    return 2 * purposes > len(cells) or _has(plain(column), _BOUGHT)


def is_unexplained(cell: str) -> bool:
    """Say whether a cell is no known kind of transaction, and nothing that money is spent on."""
    is_figure = re.fullmatch(r"\W*\d+[-.,/:][-\d.,/: ]*\W*", cell)  # a code is a whole number
    return not is_figure and meaning(cell) == "unknown" and not _has(plain(cell), _PURPOSES)


def is_mostly_out(cell: str) -> bool:
    """Say whether a word for either way is spending, in a file that shows nothing coming back."""
    return _has(plain(cell), _MOSTLY_OUT)


def is_purchase(cell: str) -> bool:
    """Say whether a kind of transaction is buying, beside which other kinds may be refunds."""
    return _has(plain(cell), PURCHASES) or plain(cell) in ("invoice", "payment", "expense")


def exact_meaning(cell: str) -> Meaning:
    """Read a cell of free text, which counts only if it is just a known word."""
    text = plain(cell) if len(cell) < 16 else ""
    return meaning(cell) if text in _KNOWN else "unknown"


_KNOWN = _REFUNDS | _INCOMING | _UNDONE | _SPENDING | _METHODS | _EITHER_WAY


def meaning(cell: str) -> Meaning:
    """Read a kind of transaction, such as `POS REFUND` or `Direct Debit`."""
    text = plain(cell)
    if text in _METHODS:
        return "method"
    text = text.replace("credit card", "card")
    if _has(text, _REFUNDS):
        return "either way" if _has(text, ["fee"]) else "refund"
    if _has(text, _INCOMING) or text.endswith(" in"):
        return "either way" if _has(text, ["fee", "debit"]) else "incoming"
    if _has(text, _UNDONE):
        return "undone"
    if _has(text, _SPENDING) or text.endswith(" out"):
        return "spending"
    return "either way" if _has(text, _EITHER_WAY) else "unknown"
