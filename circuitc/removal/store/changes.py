"""The requests that change a store. Each runs within one transaction, on ids as the store keeps them."""

import dataclasses
from typing import Any

import numpy as np

from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.model.owners import Request
from circuitc.removal.model.problem import Examples
from circuitc.removal.solving.pieces import Pieces
from circuitc.removal.store.contents import Contents
from circuitc.removal.store.description import Description


def remove(contents: Contents, request: Request, erase: bool, event: str = "remove", **more: Any) -> Receipt:
    if not request.ids:
        model, before = contents.model(loaded=False), contents.figures
        receipt = model.remove(request)
        if request.remembered:
            contents.record(event, receipt, **more)
            contents.save(model, before.release, before.erasure_owed)
    elif _trains_afresh(contents, erase):
        places = contents.model(loaded=False).places(request.ids)
        contents.delete(request.ids, places)
        receipt = dataclasses.replace(
            _train_afresh(contents, len(places)), rows=len(places), **request._asdict()
        )
        contents.model().owners.mark_removed(request.ids + request.remembered)
        contents.save(
            contents.model(), contents.record(event, receipt, **more), erasure_owed=False, anew=True
        )
    else:
        places = contents.model().places(request.ids)
        receipt = contents.model().remove(request)
        contents.delete(request.ids, places)
        contents.save(contents.model(), contents.record(event, receipt, **more), erasure_owed=True)
    if erase:
        complete_erasure(contents)
    return receipt


def add(contents: Contents, examples: Examples, allow_removed: bool, numbered: bool) -> Receipt:
    if not allow_removed:  # before the features are loaded
        contents.model(loaded=False).owners.refuse_returning(examples.ids)
    model = contents.model()
    receipt = model.add(examples, allow_removed, numbered)
    contents.append(examples)
    contents.save(model, contents.record("add", receipt), contents.figures.erasure_owed)
    return receipt


def pass_over(contents: Contents, count: int) -> None:
    """Use up the numbers of rows that are left out, or the next person's row would get a removed one's."""
    model, before = contents.model(loaded=False), contents.figures
    contents.record("skip", model.receipt(), skipped_rows=count)
    contents.save(model, before.release, before.erasure_owed)


def update(contents: Contents, examples: Examples, add_new: bool, erase: bool) -> Receipt:
    model, ids = contents.model(loaded=False), tuple(dict.fromkeys(examples.ids))
    model.problem.check(examples)
    model.owners.refuse_returning(ids)
    known = list(model.owners.rows(ids)) if add_new else ids
    places = np.concatenate([np.zeros(0, int), *model.owners.groups(known)])
    model.require_survivors(places, examples)
    if not (afresh := _trains_afresh(contents, erase)):
        model = contents.model()
    contents.delete(known, places)
    contents.append(examples)
    if afresh:
        del model
        receipt = _train_afresh(contents, 0)
    else:
        # The new rows come first, so that the model is never without rows. Only the second release is kept.
        model.add(examples)
        if len(places):
            model.drop(places)
        receipt = model.receipt(retrained=model.state.retrained)
        del model
    receipt = dataclasses.replace(receipt, added=ids, added_rows=len(examples.ids), replaced_rows=len(places))
    owed = not afresh and (contents.figures.erasure_owed or bool(len(places)))
    contents.save(contents.model(), contents.record("update", receipt), owed, anew=afresh)
    if erase:
        complete_erasure(contents)
    return receipt


def complete_erasure(contents: Contents) -> None:
    if contents.figures.erasure_owed:
        contents.repack()
        contents.model().clear()
        contents.save(contents.model(), contents.figures.release, erasure_owed=False, anew=True)


def rebuild(contents: Contents) -> Receipt:
    contents.repack()
    model = contents.model()
    before, receipt = model.state.released, model.rebuild()
    number = contents.record("rebuild", receipt)
    release = contents.figures.release if model.state.released is before else number
    contents.save(model, release, erasure_owed=False, anew=True)
    return receipt


def refit(contents: Contents, changes: dict[str, Any]) -> Receipt:
    contents.model(loaded=False)  # which checks the receipts and the rows
    before, described = contents.description, contents.description.changed(changes)
    if described.classes != before.classes:
        _renumber(contents, before, described)
    described.write(contents.database)
    contents.description = described
    receipt = dataclasses.replace(_train_afresh(contents, 0), retrained=True)
    contents.save(contents.model(), contents.record("refit", receipt), erasure_owed=False, anew=True)
    return receipt


def without(examples: Examples, ids: set[Any]) -> Examples:
    kept = np.array([id_ not in ids for id_ in examples.ids], bool)
    features = examples.features
    return Examples(
        features.chosen(kept) if isinstance(features, Pieces) else features[kept],
        examples.targets[kept],
        [id_ for id_ in examples.ids if id_ not in ids],
        examples.weights[kept],
    )


def _renumber(contents: Contents, before: Description, after: Description) -> None:
    labels = np.take(before.classes or [], contents.examples().targets.astype(int))
    contents.records.retarget(after.targets(labels, len(labels)))


def _trains_afresh(contents: Contents, erase: bool) -> bool:
    """In `measured` accounting the erasure is a fresh fit, which is then the removal too."""
    return erase and contents.description.options.accounting == "measured"


def _train_afresh(contents: Contents, removed_rows: int) -> Receipt:
    total_rows = contents.model(loaded=False).total_rows + removed_rows
    contents.repack()
    return contents.fit(contents.randomness(), total_rows)[1]
