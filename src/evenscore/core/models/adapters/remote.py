"""A model behind someone else's endpoint."""

import itertools
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, UpstreamError, as_written
from evenscore.core.models.features import in_batches_of_one_type
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import answer_columns, checked_margins, interpret, one_score_each, suspects
from evenscore.core.models.upstream import protocols
from evenscore.core.models.upstream.client import Reply, UnreachableError, UpstreamClient
from evenscore.core.models.upstream.endpoint import Endpoint, RowsRefusedError, without_query

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

_REFUSALS = (400, 413, 422)
_CRASH = 500  # What MLServer and KServe answer when a row makes the model raise.


class RemoteModel(Model):
    """Calls a model server in batches. ``budget`` is None when serving."""

    remote = guesses_link = True

    def __init__(
        self, endpoint: Endpoint, features: tuple[Feature, ...], link: Link, budget: int | None = None
    ):
        self.endpoint, self.features, self.link, self.budget = endpoint, features, link, budget
        self.protocol = endpoint.protocol or protocols.protocol_of(endpoint.url)
        self._calls = itertools.count(1)
        self._client = UpstreamClient(endpoint)
        self.scored_class = 1 if endpoint.scored_class is None else endpoint.scored_class

    @classmethod
    def adapt(
        cls, endpoint: Endpoint, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> "RemoteModel":
        """Send some rows, to learn what the server takes and whether it gives probabilities."""
        from evenscore.core.models.upstream.limits import explore

        model = cls(endpoint, (), "identity", endpoint.budget)
        try:
            declared = model._declared_inputs if model.protocol == "oip" else ()
            model.features, answers, batch_rows = explore(
                model._answers,
                table,
                not_features,
                declared,
                endpoint.batch_rows,
                may_truncate=model.protocol == "mlflow",
            )
        except UpstreamError as error:
            raise InputError(" ".join([as_written(error), *getattr(error, "__notes__", ())])) from error
        given = endpoint.scored_class
        model.link, model.scored_class = interpret(answers, given if isinstance(given, int) else positive)
        stored = given if model.scored_class == 1 else model.scored_class
        model.endpoint = msgspec.structs.replace(endpoint, batch_rows=batch_rows, scored_class=stored)
        return model

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        answers = self._answers(self.features, values, unseen, self.endpoint.batch_rows)
        try:
            return checked_margins(one_score_each(answers, len(values), self.scored_class), self.link)
        except InputError as error:
            raise _unusable(error) from error

    def save(self, folder: Path) -> StoredModel:
        settings = msgspec.to_builtins(self.endpoint) | {"url": without_query(self.endpoint.url)}
        return StoredModel("remote", self.link, settings)

    def raw_answer(self, values: Matrix, output: str | None) -> Any:
        """Give the server's whole answer for some rows, as parsed JSON."""
        return msgspec.json.decode(self._send(self.features, values, (), output))

    def forward(self, body: bytes | bytearray, media_type: str) -> bytes:
        """Pass on a caller's request, and give the server's answer as it is."""
        return _accepted(self._client.call("POST", self.endpoint.url, bytes(body), media_type))

    def _answers(
        self, features: Sequence[Feature], values: Matrix, unseen: Sequence[str], size: int
    ) -> Matrix:
        def predict(rows: Matrix) -> Matrix:
            batches = (rows[start : start + size] for start in range(0, len(rows), size))
            return np.concatenate([self._answer(features, batch, unseen) for batch in batches])

        return in_batches_of_one_type(features, values, unseen, predict, strict_only=True)

    def _answer(self, features: Sequence[Feature], values: Matrix, unseen: Sequence[str]) -> Matrix:
        if self.budget is not None and next(self._calls) > self.budget:
            raise InputError(
                f"The budget of {self.budget:,} calls to the upstream model is spent. "
                "Raise --upstream-budget or --upstream-batch-rows, or give fewer rows."
            )
        body = self._send(features, values, unseen, self.endpoint.output)
        find_scores = protocols.oip_scores if self.protocol == "oip" else protocols.json_scores
        try:
            return answer_columns(find_scores(msgspec.json.decode(body), self.endpoint.output), len(values))
        except InputError as error:
            raise _unusable(error) from error
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError, msgspec.DecodeError) as error:
            raise UpstreamError(
                f"The upstream's answer is not JSON in the {self.protocol!r} protocol. "
                "Check the URL, or give --upstream-protocol."
            ) from error

    def _send(
        self, features: Sequence[Feature], values: Matrix, unseen: Sequence[str], output: str | None
    ) -> bytes:
        columns = protocols.json_columns(features, values, unseen)
        if self.protocol == "oip":
            without_null = bool(np.isnan(values).any()) and self._is_triton
            request = protocols.oip_request(
                features, columns, self._declared_inputs, output, without_null=without_null
            )
        else:
            request = protocols.table_request(columns, self.protocol, self.endpoint.field)
        reply = self._client.call("POST", self.endpoint.url, msgspec.json.encode(request))
        return _accepted(reply, "" if reply.status == 200 else suspects(features, values))

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What an Open Inference Protocol server says of the model."""
        return self._metadata(self.endpoint.url.partition("?")[0].rpartition("/infer")[0])

    @cached_property
    def _declared_inputs(self) -> tuple[protocols.Tensor, ...]:
        inputs = self.metadata.get("inputs")
        try:
            return msgspec.convert(inputs or (), tuple[protocols.Tensor, ...])
        except msgspec.ValidationError:
            return ()

    @cached_property
    def _is_triton(self) -> bool:
        root, found, _ = self.endpoint.url.partition("/v2/models/")
        return bool(found) and self._metadata(f"{root}/v2").get("name") == "triton"

    def _metadata(self, url: str) -> dict[str, Any]:
        query = self.endpoint.url.partition("?")[2]  # It may hold the server's key.
        reply = self._client.call("GET", f"{url}?{query}" if query else url)
        if reply.status >= 500:
            raise UnreachableError(
                f"The upstream answered a request for metadata with status {reply.status}."
            )
        try:
            return msgspec.json.decode(reply.body, type=dict)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return {}


def _accepted(reply: Reply, hint: str = "") -> bytes:
    if reply.status == 200:
        return reply.body
    message = f"The upstream model answered with status {reply.status}."
    if reply.status in _REFUSALS:
        error: UpstreamError = RowsRefusedError(message + hint)
    else:
        error = UpstreamError(message + hint) if reply.status == _CRASH else UnreachableError(message)
    # The body may repeat a request's values, so it stays out of the message, which servers log.
    error.add_note(f"It said: {reply.body[:500].decode(errors='replace')}")
    raise error


def _unusable(error: InputError) -> UpstreamError:
    return UpstreamError(f"The upstream cannot be used. {as_written(error)}")
